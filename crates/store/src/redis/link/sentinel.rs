//! Asking sentinels which server is the primary.
//!
//! One that was cut off during a failover still names the old primary, which may even take writes. So
//! all of them are asked. Each failover raises the configuration epoch, and the highest one wins.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use itertools::Itertools;

use super::connection::Connection;
use super::dial::Dialer;
use super::url::{Address, Login};

pub(super) struct Sentinels {
    /// The name that they know the primary by.
    primary: String,
    login: Login,
    connections: Vec<(Address, Option<Connection>)>,
    /// The configuration epoch of the primary that was last chosen.
    epoch: u64,
}

/// What one sentinel says.
struct Opinion {
    primary: Address,
    epoch: u64,
}

impl Sentinels {
    pub(super) fn new(addresses: &[Address], primary: String, login: Login) -> Self {
        let connections = addresses.iter().map(|it| (it.clone(), None)).collect();
        Self { primary, login, connections, epoch: 0 }
    }

    /// Finds the primary. `working` is the one in use, if it is up.
    pub(super) async fn primary(
        &mut self,
        dialer: &Dialer,
        working: Option<&Address>,
    ) -> anyhow::Result<Address> {
        let (name, login) = (&self.primary, &self.login);
        let asking = self.connections.iter_mut().map(|(address, held)| async move {
            let asked = async {
                let connection = match held.take() {
                    Some(connection) => connection,
                    None => dialer.connect(address, login, 0).await?,
                };
                let opinion = ask(dialer, &connection, name).await?;
                *held = Some(connection);
                anyhow::Ok(opinion)
            };
            asked.await.with_context(|| format!("the sentinel at {address}"))
        });
        let (opinions, mut errors): (Vec<_>, Vec<_>) =
            join_all(asking).await.into_iter().partition_result();
        let Some(epoch) = opinions.iter().map(|it| it.epoch).max() else {
            return Err(errors.pop().unwrap_or_else(|| anyhow!("there is no sentinel")));
        };
        if let Some(working) = working.filter(|_| epoch < self.epoch) {
            return Ok(working.clone());
        }
        self.epoch = epoch;

        // Sentinels that were set up apart, or will not tell their epoch, can disagree within one.
        let named = opinions.into_iter().filter(|it| it.epoch == epoch).map(|it| it.primary);
        let mut ranked: Vec<_> = named.counts().into_iter().collect();
        ranked.sort_by_key(|(address, votes)| (Reverse(*votes), Some(address) != working));
        let is_unanimous = ranked.len() == 1;
        for (address, _) in ranked {
            if is_unanimous || Some(&address) == working || dialer.primary(&address).await.is_ok() {
                return Ok(address);
            }
        }
        Err(anyhow!("the sentinels disagree, and none of them names a primary that answers"))
    }
}

async fn ask(dialer: &Dialer, sentinel: &Connection, name: &str) -> anyhow::Result<Opinion> {
    let about = |question| redis::cmd("SENTINEL").arg(question).arg(name).take();
    // The epoch is read first, so that a failover in between cannot pair an old address with a new one.
    let details = sentinel.ask::<HashMap<String, String>>(&about("MASTER"), dialer.patience).await;
    let details = match details {
        Err(error) if error.code().is_none() => return Err(error.into()),
        told_or_refused => told_or_refused.unwrap_or_default(),
    };
    let epoch = details.get("config-epoch").and_then(|it| it.parse().ok()).unwrap_or(0);
    let found: Option<(String, u16)> =
        sentinel.ask(&about("GET-MASTER-ADDR-BY-NAME"), dialer.patience).await?;
    let (host, port) = found.with_context(|| format!("it knows no master named {name:?}"))?;
    Ok(Opinion { primary: Address::Tcp { host, port }, epoch })
}
