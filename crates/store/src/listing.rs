//! Listing the live keys in pages, with what each has used.

use std::sync::Arc;
use std::time::{Duration, Instant};

use data_encoding::BASE64URL_NOPAD;
use limiter_core::Error;
use limiter_core::memory::{Pacer, SavedKey};
use limiter_core::policy::{Namespaces, Scope};
use limiter_core::step::{Action, Now, Op};
use limiter_core::strategy::Micros;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Store, blocking};
use crate::storage::ScanPosition;

/// A page ends after this, however few keys it has found, so that a call keeps to a short deadline.
const LONGEST_SEARCH: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub struct KeyRow {
    pub policy: SmolStr,
    pub key: SmolStr,
    pub used: u64,
    pub limit: u64,
    pub remaining: u64,
    pub reset_after: Micros,
}

/// What a page token holds. A scan cannot stop at an exact count, so the rows that it found beyond the page
/// travel along, and the daemon keeps nothing between pages.
#[derive(Serialize, Deserialize)]
struct PageToken {
    rows: Vec<KeyRow>,
    position: Option<ScanPosition>,
}

impl Store {
    /// Up to `size` keys of one `policy` or of all in `scope`, as of `caller_time` or else now, and the next page's token.
    pub async fn list_keys(
        &self,
        scope: &Scope,
        policy: Option<&str>,
        caller_time: Option<Micros>,
        size: usize,
        token: &str,
    ) -> Result<(Vec<KeyRow>, String), Error> {
        // Envoy's keys are left out, since only a descriptor tells which limit one is under.
        let catalog = self.limiter.snapshot().catalog.within(scope);
        policy.map(|name| catalog.get(name)).transpose()?;
        let listed =
            catalog.policies.values().filter(|it| policy.is_none_or(|name| name == it.name));
        let policies = Arc::new(Namespaces::of(listed));
        let (PageToken { mut rows, mut position }, started) =
            (PageToken::parse(token)?, Instant::now());
        // The page token may have been made for someone else.
        rows.retain(|it| scope.contains(&it.policy));
        while let Some(at) =
            position.take_if(|_| rows.len() < size && started.elapsed() < LONGEST_SEARCH)
        {
            let (keys, next) = self.keys.scan(at, &policies, size - rows.len()).await?;
            let (policies, now) = (policies.clone(), self.limiter.step_time());
            rows.extend(blocking(move || rows_of(&keys, &policies, caller_time, now)).await??);
            position = next;
        }
        let rest = PageToken { rows: rows.split_off(size.min(rows.len())), position };
        Ok((rows, rest.text()))
    }
}

impl PageToken {
    fn parse(text: &str) -> Result<Self, Error> {
        if text.is_empty() {
            return Ok(Self { rows: Vec::new(), position: Some(ScanPosition::default()) });
        }
        let bytes = BASE64URL_NOPAD.decode(text.as_bytes()).ok();
        let token = bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        token.ok_or_else(|| {
            Error::invalid("page_token", "must be the next_page_token of the page before")
        })
    }

    fn text(&self) -> String {
        match self.rows.is_empty() && self.position.is_none() {
            true => String::new(),
            false => BASE64URL_NOPAD.encode(&postcard::to_stdvec(self).unwrap_or_default()),
        }
    }
}

fn rows_of(
    keys: &[SavedKey],
    policies: &Namespaces,
    caller_time: Option<Micros>,
    now: Now,
) -> Result<Vec<KeyRow>, Error> {
    let inspect = Op { action: Action::Inspect, cost: 0, caller_time, lease: None };
    let (mut rows, mut pacer) = (Vec::with_capacity(keys.len()), Pacer::default());
    for saved in keys {
        // Usage that lies under an override of another shape is set aside.
        let policy = policies.reader_of(&saved.address, &saved.key).map(|(policy, _)| policy);
        let Some(policy) = policy.filter(|it| it.address_of(&saved.key, now.time) == saved.address)
        else {
            continue;
        };
        let rule = policy.rule_for(&saved.key, now.time);
        let mut usage = rule.decode_usage(saved.usage.as_ref()).map_err(Error::cut_short)?;
        let (seen, _) = usage.step(&rule, inspect, false, now);
        rows.push(KeyRow {
            policy: policy.name.clone(),
            key: (&saved.key).into(),
            used: seen.used(),
            limit: seen.limit,
            remaining: seen.remaining,
            reset_after: seen.reset_after,
        });
        pacer.after(1);
    }
    Ok(rows)
}
