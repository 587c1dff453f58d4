//! Finding out what kind of server this is, and whether it is fit to be the store.

use anyhow::ensure;
use redis::{RedisError, RedisResult};

use super::cluster;
use super::connection::Connection;
use super::dial::{Dialer, ServerInfo};
use super::script::{Script, SentAs};
use super::url::Address;
use crate::redis::names::Names;

/// Something about the store that waiting will not cure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfit {
    #[error(
        "it has maxmemory-policy {0}, so it can drop live keys and free their callers; set that to noeviction, \
         or accept it with --store-may-evict"
    )]
    MayEvict(String),
    #[error("it does not allow TIME in a script, which the daemons need to agree on the time: {0}")]
    HasNoTime(String),
}

/// What the server behind a URL with one host turns out to be.
pub(super) enum Kind {
    Plain,
    ClusterNode,
    /// One endpoint in front of several shards, as Redis Enterprise has. A script's keys must share a slot.
    Sharded,
}

pub(super) async fn kind_of(
    dialer: &Dialer,
    address: &Address,
    names: &Names,
) -> anyhow::Result<Kind> {
    let connection = dialer.server(address).await?;
    let says_cluster = dialer.info(&connection).await?.get("cluster_enabled").map(|it| it == "1");
    if says_cluster != Some(false) && cluster::ask(dialer, address, &connection).await.is_ok() {
        return Ok(Kind::ClusterNode);
    }
    let keys: Vec<_> = (0..8).map(|number| names.scratch(number)).collect();
    let is_refused = async |keys: &[String], is_it: fn(&RedisError) -> bool| match eval(
        &connection,
        dialer,
        "return 1",
        keys,
    )
    .await
    {
        Err(error) if error.code().is_none() => Err(error),
        ran => Ok(ran.is_err_and(|it| is_it(&it))),
    };
    for key in keys.chunks(1) {
        // A node that will not list the slots is reported as that.
        if is_refused(key, |it| matches!(it.code(), Some("MOVED" | "CLUSTERDOWN"))).await? {
            return Ok(Kind::ClusterNode);
        }
    }
    let is_sharded = is_refused(&keys, |it| {
        it.code() == Some("CROSSSLOT") || it.to_string().contains("CROSSSLOT")
    })
    .await?;
    Ok(if is_sharded { Kind::Sharded } else { Kind::Plain })
}

pub(super) fn check_eviction(info: &ServerInfo, dialer: &Dialer) -> Result<(), Unfit> {
    let policy = info.get("maxmemory_policy").filter(|it| it != "noeviction" && !dialer.may_evict);
    policy.map_or(Ok(()), |it| Err(Unfit::MayEvict(it)))
}

/// Fails if the server runs scripts on the scratch `key`, but none that asks for the time.
pub(super) async fn check_time(
    connection: &Connection,
    dialer: &Dialer,
    key: &str,
) -> anyhow::Result<()> {
    let keys = [key.to_string()];
    let with_time = eval(connection, dialer, "return redis.call('TIME')", &keys).await;
    if let Some(refusal) = with_time.err().filter(|it| matches!(it.code(), Some("ERR" | "NOPERM")))
    {
        let runs_others = eval(connection, dialer, "return 1", &keys).await.is_ok();
        ensure!(!runs_others, Unfit::HasNoTime(refusal.to_string()));
    }
    Ok(())
}

/// The commands that a daemon needs, and that the server forbids.
pub(super) async fn forbidden_commands(
    connection: &Connection,
    dialer: &Dialer,
    info: &ServerInfo,
    key: &str,
) -> Vec<String> {
    let trying = Script::new(include_str!("try_commands.lua"));
    let mut refused: Vec<String> = connection
        .ask(&trying.command(SentAs::Source, &[key]), dialer.patience)
        .await
        .unwrap_or_default();

    let mut outside_scripts = vec![("EVALSHA", trying.command(SentAs::Hash, &[key]))];
    if info.get("cluster_enabled").is_some_and(|it| it == "1") {
        outside_scripts.push(("ASKING", redis::cmd("ASKING")));
    }
    for (name, command) in outside_scripts {
        let reply = connection.ask::<()>(&command, dialer.patience).await;
        refused.extend(reply.is_err_and(|it| it.code() == Some("NOPERM")).then(|| name.into()));
    }
    refused
}

async fn eval(
    connection: &Connection,
    dialer: &Dialer,
    source: &str,
    keys: &[String],
) -> RedisResult<()> {
    connection.ask(redis::cmd("EVAL").arg(source).arg(keys.len()).arg(keys), dialer.patience).await
}
