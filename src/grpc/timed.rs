//! `ListTimedEntries`: the overrides and access entries that end, under all policies.

use itertools::Itertools;
use limiter_core::policy::{Catalog, EVERY_POLICY, Layer};
use limiter_core::{Error, Micros};
use limiter_store::blocking;

use super::admin::size;
use super::proto::timed_entry::Entry;
use super::{convert, open, proto};
use crate::service::Service;

/// A page may pass over very many that have ended, so this keeps off the threads that decide.
pub(super) async fn list(
    service: &Service,
    request: tonic::Request<proto::ListTimedEntriesRequest>,
) -> Result<proto::ListTimedEntriesResponse, Error> {
    let (caller, request) = open(request)?;
    let (snapshot, now) = (service.store.limiter.snapshot(), service.store.limiter.now());
    let list = move || {
        let (catalog, mut page) = (&snapshot.catalog, proto::ListTimedEntriesResponse::default());
        // The token is the last policy and key given. No policy's name has a space, and `*` sorts first.
        let (last_policy, last_key) = request.page_token.split_once(' ').unwrap_or_default();
        let policies = match &*request.policy {
            "" => {
                [EVERY_POLICY].into_iter().chain(catalog.policies.keys().map(|it| &**it)).collect()
            }
            only => vec![only],
        };
        let mut last = ("", "");
        for policy in policies.into_iter().filter(|it| *it >= last_policy && caller.has_policy(it))
        {
            let after = if policy == last_policy { last_key } else { "" };
            let overridden =
                catalog.get(policy).ok().map(|it| it.overrides.timed_keys_after(after));
            let listed = catalog.access_list(policy)?.entries.timed_keys_after(after);
            for key in overridden.into_iter().flatten().merge(listed).dedup() {
                let entries = entries_of(catalog, (policy, key), request.with_back_offs, now);
                if !entries.is_empty() && page.entries.len() >= size(request.page_size, 100) {
                    page.next_page_token = format!("{} {}", last.0, last.1);
                    return Ok(page);
                }
                let timed = |it| proto::TimedEntry { policy: policy.into(), entry: Some(it) };
                page.entries.extend(entries.into_iter().map(timed));
                last = (policy, key);
            }
        }
        Ok(page)
    };
    blocking(list).await?
}

fn entries_of(
    catalog: &Catalog,
    (policy, key): (&str, &str),
    with_back_offs: bool,
    now: Micros,
) -> Vec<Entry> {
    let mut entries = Vec::new();
    if let Ok(own) = catalog.get(policy) {
        // Each holds from when the one above it ends.
        let mut from = now;
        for tenure in own.overrides.timed_layers(key, now).map(Layer::tenure) {
            entries.push(Entry::Override(convert::to_override(
                key,
                &own.rule_for(key, from),
                tenure,
                now,
            )));
            from = tenure.ends_at.unwrap_or(from);
        }
    }
    let listed =
        catalog.access_list(policy).into_iter().flat_map(|it| it.entries.timed_layers(key, now));
    let listed = listed.filter(|it| with_back_offs || !it.is_back_off());
    entries.extend(
        listed.map(|it| Entry::Access(convert::access_entry(it.to_entry(policy, key), now))),
    );
    entries
}
