//! Asking a cluster which primary serves which slots.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use futures_util::future::select_ok;
use itertools::Itertools;
use redis::{Value, from_redis_value_ref};

use super::Routes;
use super::connection::Connection;
use super::dial::Dialer;
use super::node::Node;
use super::url::Address;

/// Asks a primary that is up, since one that is cut off may not know of a failover. Failing that, it
/// asks all the servers that it has heard of, and takes the first answer.
pub(super) async fn routes(dialer: &Dialer, known: &[Arc<Node>]) -> anyhow::Result<Routes> {
    let up = known.iter().find_map(|node| Some((&node.address, node.connection()?)));
    if let Some((address, connection)) = up
        && let Ok(routes) = ask(dialer, address, &connection).await
    {
        return Ok(routes);
    }
    let everyone = known.iter().map(|node| &node.address).chain(&dialer.url.hosts).unique();
    let asking = everyone.map(|address| {
        Box::pin(async move {
            let told = async { ask(dialer, address, &dialer.server(address).await?).await };
            told.await.with_context(|| address.to_string())
        })
    });
    Ok(select_ok(asking).await?.0)
}

pub(super) async fn ask(
    dialer: &Dialer,
    asked: &Address,
    connection: &Connection,
) -> anyhow::Result<Routes> {
    let ranges = connection.ask(redis::cmd("CLUSTER").arg("SLOTS"), dialer.patience).await;
    let ranges: Vec<Vec<Value>> =
        ranges.context("it is taken for a cluster, but CLUSTER SLOTS failed")?;
    let mut hostnames = HashMap::new();
    let route = |range: &Vec<Value>| {
        let [first, last, Value::Array(primary), ..] = &range[..] else { return None };
        let host: Option<String> = from_redis_value_ref(primary.first()?).ok()?;
        let port = from_redis_value_ref(primary.get(1)?).ok()?;
        let address = asked.announcing(&host.unwrap_or_default(), port);
        let more = primary.get(3).and_then(|it| from_redis_value_ref(it).ok());
        let hostname = more.and_then(|mut it: HashMap<String, String>| it.remove("hostname"));
        hostnames.extend(hostname.filter(|it| !it.is_empty()).map(|it| (address.clone(), it)));
        Some((from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?, address))
    };
    let routes = ranges.iter().map(route).collect::<Option<Routes>>();
    let routes = routes.filter(|it| !it.is_empty()).context("the cluster has no slots assigned")?;
    *dialer.hostnames.lock() = hostnames;
    Ok(routes)
}
