//! Sending a script to the primary that holds its keys, at most once.
//!
//! The redis crate's cluster client resends after a broken connection, so redirects are followed here.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, RedisError};
use tokio::time::{Instant, sleep};

use super::node::Node;
use super::script::SentAs;
use super::url::Address;
use super::{Connection, Link, Script};
use crate::remote::Down;

/// How long the store may be silent over work that decides no call, such as reading policies.
const POLICY_PATIENCE: Duration = Duration::from_secs(5);
/// The wait before trying again on a slot that is half moved.
const MOVE_PAUSE: Duration = Duration::from_millis(5);

/// What a script is for, which picks its connection and what its failure means.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Deciding calls. This is sent only to a server that is up, and its failure takes that server down.
    Decisions,
    /// Reading or changing policies. This is always tried, and its failure affects nothing else.
    Policies,
}

/// A script's reply.
pub(crate) struct Replied<T> {
    pub(crate) reply: T,
    /// How long it took beyond the trip to the server and back.
    pub(crate) queued_for: Duration,
    pub(crate) server: Arc<Connection>,
}

impl Link {
    /// Runs `script` on `keys`, which share a slot. It is sent again only if the server says that
    /// it did not run.
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        purpose: Purpose,
        script: &Script,
        keys: &[&str],
        add_arguments: impl Fn(&mut Cmd, &Connection),
    ) -> Result<Replied<T>, Down> {
        let started = Instant::now();
        while started.elapsed() <= self.dialer.patience {
            if let Some(replied) =
                self.run_unless_moving(purpose, script, keys, &add_arguments).await?
            {
                return Ok(replied);
            }
            sleep(MOVE_PAUSE).await;
        }
        Err(still_moving())
    }

    /// The same, but gives nothing if a cluster has moved some of the keys to another server, and not yet the rest.
    pub(crate) async fn run_unless_moving<T: FromRedisValue>(
        &self,
        purpose: Purpose,
        script: &Script,
        keys: &[&str],
        add_arguments: impl Fn(&mut Cmd, &Connection),
    ) -> Result<Option<Replied<T>>, Down> {
        let home = keys.first().and_then(|key| self.with_home_of(key, Arc::clone));
        let (mut node, mut sent_as, mut importing) =
            (home.ok_or_else(no_primary)?, SentAs::Hash, false);
        let (started, mut redirected) = (Instant::now(), false);
        loop {
            let connection = self.connection_to(&node, purpose, redirected).await?;
            let (mut command, sent) = (script.command(sent_as, keys), Instant::now());
            add_arguments(&mut command, &connection);
            let ask = async |patience| match importing {
                true => connection.ask_importing(command, patience).await,
                false => connection.ask(&command, patience).await,
            };
            let asked = match purpose {
                Purpose::Decisions => ask(self.timeout).await,
                Purpose::Policies => node.while_primary(ask(self.side_patience())).await,
            };
            let error = match asked {
                Ok(reply) => {
                    let queued_for = sent.elapsed().saturating_sub(connection.round_trip());
                    return Ok(Some(Replied { reply, queued_for, server: connection }));
                }
                Err(error) => error,
            };
            match (error.code(), redirect(&error, &node.address)) {
                (Some("NOSCRIPT"), _) if sent_as == SentAs::Hash => sent_as = SentAs::Source,
                // A slot on the move is no fault of its server's, so none of these takes it down.
                (Some("TRYAGAIN"), _) => return Ok(None),
                (Some("MOVED" | "ASK"), _) if started.elapsed() > self.dialer.patience => {
                    return Err(still_moving());
                }
                (code, Some(address)) if self.is_cluster() => {
                    (node, importing, redirected) =
                        (self.node_at(address), code == Some("ASK"), true);
                    if !importing {
                        self.look_up_now.notify_one();
                    }
                }
                _ => return Err(self.fail(&node, &connection, purpose, &error)),
            }
        }
    }

    pub(super) fn side_patience(&self) -> Duration {
        POLICY_PATIENCE.max(self.timeout)
    }

    pub(super) async fn connection_to(
        &self,
        node: &Arc<Node>,
        purpose: Purpose,
        redirected: bool,
    ) -> Result<Arc<Connection>, Down> {
        if purpose != Purpose::Policies {
            let is_primary = || self.primaries.load().iter().any(|it| Arc::ptr_eq(&it.node, node));
            match node.connection() {
                Some(connection) => return Ok(connection),
                None if !redirected || is_primary() => return Err(Down::already()),
                // A server that is being given its first slot has not been probed yet.
                None => {}
            }
        }
        let connection = node.side_connection(&self.dialer).await;
        connection.map_err(|cause| self.report_failure(node, format_args!("{cause:#}")))
    }

    pub(super) fn fail(
        &self,
        node: &Node,
        connection: &Arc<Connection>,
        purpose: Purpose,
        error: &RedisError,
    ) -> Down {
        let is_only_refused = purpose == Purpose::Policies && error.code() == Some("ERR");
        if !is_only_refused && node.give_up(connection) {
            self.went_down.notify_one();
            self.look_up_now.notify_one();
        }
        self.report_failure(node, error)
    }

    fn report_failure(&self, node: &Node, cause: impl Display) -> Down {
        let cause = format!("{}: {cause}", node.address);
        self.health.store_errors.report(format_args!("the store failed: {cause}"));
        Down(cause)
    }
}

fn still_moving() -> Down {
    Down("a slot is still on the move".into())
}

pub(super) fn no_primary() -> Down {
    Down("no primary is known".into())
}

/// Where a cluster's `MOVED` or `ASK` points.
fn redirect(error: &RedisError, from: &Address) -> Option<Address> {
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some(from.announcing(host, port.parse().ok()?))
}
