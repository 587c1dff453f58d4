//! How daemons tell each other which keys they deny. They know nothing of each other but the store.

use std::sync::LazyLock;

use itertools::Itertools;

use super::link::{Down, Purpose, Script};
use super::{Fleet, Shared};
use crate::error::Error;

static PUBLISH: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("reports.lua")));

impl Fleet {
    /// Lets the other daemons read `report` for a few seconds. A failure is logged where it happens.
    pub(crate) async fn publish_report(&self, report: &[u8]) {
        let Shared { names, link, .. } = &*self.shared;
        let id = self.hex_id();
        let [list, own] = [names.reporters(), names.report(&id)];
        if link.is_up_for(&list) {
            let keys = [&*list, &own];
            _ = link
                .run::<()>(Purpose::Policies, &PUBLISH, &keys, |it, _| _ = it.arg(&id).arg(report))
                .await;
        }
    }

    /// The latest report of each other daemon that has one.
    pub(crate) async fn others_reports(&self) -> Result<Vec<Vec<u8>>, Error> {
        let Shared { names, link, .. } = &*self.shared;
        let (list, own) = (names.reporters(), self.hex_id());
        if !link.is_up_for(&list) {
            return Err(Down::already().into());
        }
        let list = link.get_each([&*list].into_iter()).await?.pop().flatten().unwrap_or_default();
        let list = String::from_utf8_lossy(&list);
        let ids = list.split(' ').filter_map(|entry| entry.split_once('=')).map(|(id, _)| id);
        let reports = ids.filter(|id| *id != own).map(|id| names.report(id)).collect_vec();
        Ok(link.get_each(reports.iter().map(String::as_str)).await?.into_iter().flatten().collect())
    }

    fn hex_id(&self) -> String {
        format!("{:016x}", self.id)
    }
}
