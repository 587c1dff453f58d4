//! Listing the live keys in pages, with what each has used.

use std::time::{Duration, Instant};

use data_encoding::BASE64URL_NOPAD;
use limiter_core::Error;
use limiter_core::limiter::Limiter;
use limiter_core::memory::{Pacer, SavedKey};
use limiter_core::step::{Action, Op};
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
    /// Up to `size` keys of one `policy` or of all, as of `caller_time` or else now, and the next page's token.
    pub async fn list_keys(
        &self,
        policy: Option<&str>,
        caller_time: Option<Micros>,
        size: usize,
        token: &str,
    ) -> Result<(Vec<KeyRow>, String), Error> {
        policy.map(|name| self.limiter.snapshot().catalog.get(name).map(drop)).transpose()?;
        let (PageToken { mut rows, mut position }, started) =
            (PageToken::parse(token)?, Instant::now());
        while let Some(at) =
            position.take_if(|_| rows.len() < size && started.elapsed() < LONGEST_SEARCH)
        {
            let (keys, next) = self.keys.scan(at, policy, size - rows.len()).await?;
            let limiter = self.limiter.clone();
            rows.extend(blocking(move || rows_of(&keys, &limiter, caller_time)).await??);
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

/// Envoy's keys are left out, since only a descriptor tells which limit one is under.
fn rows_of(
    keys: &[SavedKey],
    limiter: &Limiter,
    caller_time: Option<Micros>,
) -> Result<Vec<KeyRow>, Error> {
    let (snapshot, now) = (limiter.snapshot(), limiter.step_time());
    let inspect = Op { action: Action::Inspect, cost: 0, caller_time, lease: None };
    let (mut rows, mut pacer) = (Vec::with_capacity(keys.len()), Pacer::default());
    for saved in keys.iter().filter(|it| snapshot.catalog.policies.contains_key(&it.policy)) {
        let Some((rule, _)) = snapshot.owner_of(saved).map(|it| it.rule_for(&saved.key)) else {
            continue;
        };
        let (seen, _) = rule
            .decode_usage(saved.usage.as_ref())
            .map_err(Error::cut_short)?
            .step(rule, inspect, now);
        rows.push(KeyRow {
            policy: saved.policy.clone(),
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
