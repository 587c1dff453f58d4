//! How daemons tell each other which keys they deny. They know nothing of each other but the store.

use std::sync::LazyLock;

use async_trait::async_trait;
use itertools::Itertools;
use limiter_core::Error;

use super::Redis;
use super::link::Script;
use crate::remote::Down;
use crate::storage::Peers;

static PUBLISH: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("reports.lua")));

#[async_trait]
impl Peers for Redis {
    async fn publish_report(&self, report: &[u8]) {
        let (Self { names, link, .. }, id) = (self, format!("{:016x}", self.id));
        let [list, own] = [names.reporters(), names.report(&id)];
        if link.is_up_for(&list) {
            _ = self.run::<()>(&PUBLISH, &[&list, &own], |it| it.arg(&id).arg(report)).await;
        }
    }

    async fn reports(&self) -> Result<Vec<Vec<u8>>, Error> {
        let Self { names, link, .. } = self;
        let (list, own) = (names.reporters(), format!("{:016x}", self.id));
        if !link.is_up_for(&list) {
            return Err(Down::already().into());
        }
        let list = link.get_each([&*list].into_iter()).await?.pop().flatten().unwrap_or_default();
        let list = String::from_utf8_lossy(&list);
        let ids = list.split(' ').filter_map(|entry| entry.split_once('=')).map(|(id, _)| id);
        let reports = ids.filter(|id| *id != own).map(|id| names.report(id)).collect_vec();
        Ok(link.get_each(reports.iter().map(String::as_str)).await?.into_iter().flatten().collect())
    }
}
