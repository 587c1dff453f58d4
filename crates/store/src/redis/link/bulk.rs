//! Commands for many keys at once, outside scripts. They go over the side connections, so that a refusal
//! fails no decision.

use std::sync::Arc;

use itertools::Itertools;
use redis::{Cmd, FromRedisValue};
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::send::{Purpose, no_primary};
use super::{Link, Primary};
use crate::remote::Down;

/// How far a scan of all the primaries has got.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ScanCursor {
    /// A digest of which server has which slots. A cursor means nothing to another server.
    layout: u32,
    primary: usize,
    cursor: u64,
}

impl Link {
    /// The names that match `pattern` among about `count` more, and where to go on from, if anywhere.
    pub(crate) async fn scan(
        &self,
        at: Option<ScanCursor>,
        pattern: &str,
        count: usize,
    ) -> Result<(Vec<String>, Option<ScanCursor>), Down> {
        let primaries = self.primaries.load_full();
        let primaries =
            primaries.iter().sorted_by_key(|it| it.slots.iter().map(|it| *it.start()).min());
        let (primaries, mut layout) = (primaries.collect_vec(), crc32fast::Hasher::new());
        for Primary { node, slots, .. } in &primaries {
            layout.update(format!("{} {slots:?}", node.address).as_bytes());
        }
        let layout = layout.finalize();
        let at = at.unwrap_or(ScanCursor { layout, primary: 0, cursor: 0 });
        if at.layout != layout {
            return Err(Down(
                "its keys moved to another server during the scan, so start again".into(),
            ));
        }
        let node = &primaries.get(at.primary).ok_or_else(no_primary)?.node;
        let mut scan = redis::cmd("SCAN");
        scan.arg(at.cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(count);
        let (cursor, names): (u64, Vec<Vec<u8>>) =
            self.ask_at(node, vec![scan]).await?.pop().unwrap_or_default();
        let next = ScanCursor { layout, primary: at.primary + usize::from(cursor == 0), cursor };
        let names = names.into_iter().filter_map(|name| String::from_utf8(name).ok());
        Ok((names.collect(), Some(next).filter(|it| it.primary < primaries.len())))
    }

    /// The value of each key. One of another type than a string is empty.
    pub(crate) fn get_each<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> impl Future<Output = Result<Vec<Option<Vec<u8>>>, Down>> {
        self.ask_each(
            names.map(|name| (name.into(), redis::cmd("GET").arg(name).clone())).collect(),
        )
    }

    /// Sends each command to the primary that holds the key named beside it. The replies are in order.
    pub(crate) async fn ask_each<T: FromRedisValue>(
        &self,
        commands: Vec<(Arc<str>, Cmd)>,
    ) -> Result<Vec<T>, Down> {
        let mut by_node = Vec::<(Arc<Node>, Vec<usize>, Vec<Cmd>)>::new();
        for (place, (name, command)) in commands.into_iter().enumerate() {
            let home = self.with_home_of(&name, Arc::clone).ok_or_else(no_primary)?;
            let (_, places, commands) =
                match by_node.iter().position(|(node, ..)| Arc::ptr_eq(node, &home)) {
                    Some(known) => &mut by_node[known],
                    None => by_node.push_mut((home, Vec::new(), Vec::new())),
                };
            places.push(place);
            commands.push(command);
        }
        let mut replies = Vec::new();
        for (node, places, commands) in by_node {
            replies.extend(places.into_iter().zip(self.ask_at(&node, commands).await?));
        }
        replies.sort_by_key(|(place, _)| *place);
        Ok(replies.into_iter().map(|(_, reply)| reply).collect())
    }

    async fn ask_at<T: FromRedisValue>(
        &self,
        node: &Arc<Node>,
        commands: Vec<Cmd>,
    ) -> Result<Vec<T>, Down> {
        let connection = self.connection_to(node, Purpose::Policies, false).await?;
        let asked = node.while_primary(connection.ask_all(commands, self.side_patience())).await;
        asked.map_err(|error| self.fail(node, &connection, Purpose::Policies, &error))
    }
}
