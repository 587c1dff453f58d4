//! Listing the live keys in pages, with what each has used.

use std::time::{Duration, Instant};

use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::record::UsageRecords;
use super::scan::Place;
use super::{Store, blocking};
use crate::error::Error;
use crate::limiter::Limiter;
use crate::memory::Pacer;
use crate::step::{Action, Op};
use crate::strategy::Micros;

/// A page ends after this, however few keys it has found, so that a call keeps to a short deadline.
const LONGEST_SEARCH: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyRow {
    pub(crate) policy: SmolStr,
    pub(crate) key: SmolStr,
    pub(crate) used: u64,
    pub(crate) limit: u64,
    pub(crate) remaining: u64,
    pub(crate) reset_after: Micros,
}

/// What a page token holds. A scan cannot stop at an exact count, so the rows that it found beyond the page
/// travel along, and the daemon keeps nothing between pages.
#[derive(Serialize, Deserialize)]
struct Token {
    rows: Vec<KeyRow>,
    place: Option<Place>,
}

impl Store {
    /// Up to `size` keys of one `policy` or of all, as of `caller_time` or else now, and the next page's token.
    pub(crate) async fn list_keys(
        &self,
        policy: Option<&str>,
        caller_time: Option<Micros>,
        size: usize,
        token: &str,
    ) -> Result<(Vec<KeyRow>, String), Error> {
        policy
            .map(|name| self.limiter.memory.in_force().catalog.get(name).map(drop))
            .transpose()?;
        let (Token { mut rows, mut place }, started) = (Token::parse(token)?, Instant::now());
        while let Some(at) =
            place.filter(|_| rows.len() < size && started.elapsed() < LONGEST_SEARCH)
        {
            let (records, next) = self.scan(at, policy, size - rows.len()).await?;
            let limiter = self.limiter.clone();
            rows.extend(blocking(move || rows_of(&records, &limiter, caller_time)).await??);
            place = next;
        }
        let rest = Token { rows: rows.split_off(size.min(rows.len())), place };
        Ok((rows, rest.text()))
    }
}

impl Token {
    fn parse(text: &str) -> Result<Self, Error> {
        if text.is_empty() {
            return Ok(Self { rows: Vec::new(), place: Some(Place::Start) });
        }
        let bytes = BASE64URL_NOPAD.decode(text.as_bytes()).ok();
        let token = bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        token.ok_or_else(|| {
            Error::invalid("page_token", "must be the next_page_token of the page before")
        })
    }

    fn text(&self) -> String {
        match self.rows.is_empty() && self.place.is_none() {
            true => String::new(),
            false => BASE64URL_NOPAD.encode(&postcard::to_stdvec(self).unwrap_or_default()),
        }
    }
}

/// Envoy's keys are left out, since only a descriptor tells which limit one is under.
fn rows_of(
    records: &UsageRecords,
    limiter: &Limiter,
    caller_time: Option<Micros>,
) -> Result<Vec<KeyRow>, Error> {
    let (in_force, now) = (limiter.memory.in_force(), limiter.memory.now_for_a_step());
    let inspect = Op { action: Action::Inspect, cost: 0, caller_time, lease: None };
    let (mut rows, mut pacer) = (Vec::with_capacity(records.count()), Pacer::default());
    for saved in records.keys().filter(|saved| in_force.owns(saved)) {
        let (Ok(entry), Ok(key)) = (in_force.catalog.get(saved.policy), str::from_utf8(saved.key))
        else {
            continue;
        };
        let (rule, _) = entry.rule_for(key);
        let mut usage = rule.new_value();
        usage.decode(saved.usage).map_err(|_| {
            Error::Unavailable(format!("this daemon cannot follow the policy {}", saved.policy))
        })?;
        let (seen, _) = usage.step(rule, inspect, now);
        rows.push(KeyRow {
            policy: saved.policy.into(),
            key: key.into(),
            used: seen.used,
            limit: seen.limit,
            remaining: seen.remaining,
            reset_after: seen.reset_after,
        });
        pacer.after(1);
    }
    Ok(rows)
}
