//! How daemons tell each other which keys they deny. They know nothing of each other but the store.

use async_trait::async_trait;
use itertools::Itertools;
use limiter_core::Error;

use super::Redis;
use crate::remote::{Down, StoreView};
use crate::storage::{Peers, Span};

#[async_trait]
impl Peers for Redis {
    fn count(&self) -> u64 {
        self.fleet_size()
    }

    async fn publish_report(&self, span: Span, report: &[u8]) {
        let name = self.names.report(span, &format!("{:016x}", self.id));
        // It outlasts one report that fails.
        let lifetime_sec = 2 * span.report_every().as_secs() + 1;
        let set = redis::cmd("SET").arg(&name).arg(report).arg("EX").arg(lifetime_sec).clone();
        if self.link.is_up_for(&name) {
            _ = self.link.ask_each::<()>(vec![(name.into(), set)]).await;
        }
    }

    async fn reports(&self, span: Span) -> Result<Vec<Vec<u8>>, Error> {
        let Self { names, link, .. } = self;
        let (list, own) = (names.daemons(), format!("{:016x}", self.id));
        if !link.is_up_for(&list) {
            return Err(Down::already().into());
        }
        let list = link.get_each([&*list].into_iter()).await?.pop().flatten().unwrap_or_default();
        let list = String::from_utf8_lossy(&list);
        let ids = list.split(' ').filter_map(|entry| entry.split_once('=')).map(|(id, _)| id);
        let reports = ids.filter(|id| *id != own).map(|id| names.report(span, id)).collect_vec();
        Ok(link.get_each(reports.iter().map(String::as_str)).await?.into_iter().flatten().collect())
    }
}
