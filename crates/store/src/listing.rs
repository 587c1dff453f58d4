//! Listing the live keys in pages, with what each has used.

use std::sync::Arc;
use std::time::{Duration, Instant};

use data_encoding::BASE64URL_NOPAD;
use limiter_core::Error;
use limiter_core::memory::{Pacer, SavedKey};
use limiter_core::policy::{CatalogEntry, Namespaces, Scope};
use limiter_core::step::{Action, Ask, Now, Op, Refusal};
use limiter_core::strategy::{Micros, Period};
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
    pub tier: SmolStr,
    pub credit: Option<u64>,
    /// Its latest finished period, if that was asked for.
    pub previous: Option<Period>,
}

#[derive(Clone, Copy)]
pub struct KeyQuery {
    /// The time that the keys are listed as of, in place of now.
    pub caller_time: Option<Micros>,
    /// Whether to list the keys that have a finished period, in place of those that have usage.
    pub wants_previous: bool,
}

/// What a page token holds. A scan cannot stop at an exact count, so the rows that it found beyond the page
/// travel along, and the daemon keeps nothing between pages.
#[derive(Serialize, Deserialize)]
struct PageToken {
    rows: Vec<KeyRow>,
    position: Option<ScanPosition>,
}

impl Store {
    /// Up to `size` keys of one `policy` or of all in `scope`, and the next page's token.
    pub async fn list_keys(
        &self,
        scope: &Scope,
        policy: Option<&str>,
        query: KeyQuery,
        size: usize,
        token: &str,
    ) -> Result<(Vec<KeyRow>, String), Error> {
        // Envoy's keys are left out, since only a descriptor tells which limit one is under.
        let catalog = self.limiter.snapshot().catalog.within(scope);
        if let Some(named) = policy.map(|name| catalog.get(name)).transpose()?
            && query.wants_previous
            && named.settings().rule.periods_kept().unwrap_or(0) == 0
        {
            let problem = format!(
                "needs a calendar-window that keeps periods, which the policy {} is not",
                named.name
            );
            return Err(Error::invalid("previous", problem));
        }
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
            rows.extend(blocking(move || rows_of(&keys, &policies, query, now)).await??);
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
    query: KeyQuery,
    now: Now,
) -> Result<Vec<KeyRow>, Error> {
    let (mut rows, mut pacer) = (Vec::with_capacity(keys.len()), Pacer::default());
    for saved in keys {
        // Usage that lies under an override of another shape is set aside.
        let policy = policies.reader_of(&saved.address, &saved.key).map(|(policy, _)| policy);
        if let Some(policy) =
            policy.filter(|it| it.address_of(&saved.key, now.time) == saved.address)
        {
            rows.extend(row_of(saved, policy, query, now)?);
        }
        pacer.after(1);
    }
    Ok(rows)
}

fn row_of(
    saved: &SavedKey,
    policy: &CatalogEntry,
    query: KeyQuery,
    now: Now,
) -> Result<Option<KeyRow>, Error> {
    let inspect =
        Op { action: Action::Inspect, caller_time: query.caller_time, ..Ask::allow(0).op };
    let look = |tier: &str| {
        let rule = policy.rule_in_tier(&saved.key, tier, now.time);
        let mut usage = rule.decode_usage(saved.usage.as_ref()).map_err(Error::cut_short)?;
        let mut answer = usage.step(&rule, inspect, false, now).0.checked()?;
        Ok::<_, Error>((*answer.inspected.take().unwrap_or_default(), answer, rule.periods_kept()))
    };
    let latest_tier = saved.usage.as_ref().map_or("", |it| &it.tier);
    let (mut details, mut seen, periods_kept) = look(latest_tier)?;
    // A past period has a tier of its own.
    if details.tier != latest_tier {
        (details, seen, _) = look(&details.tier)?;
    }
    if query.wants_previous && details.lacks_previous {
        return Err(Refusal::PeriodNotKept.to_error(0));
    }
    let previous = details.periods.into_iter().next().filter(|_| query.wants_previous);
    // The clock cannot tell whether the period of a key that lives by its callers' times has ended.
    let is_dated =
        query.caller_time.is_some() || saved.usage.as_ref().is_some_and(|it| it.by_clock);
    let has_only_past =
        periods_kept.is_some() && is_dated && seen.used == 0 && seen.credit.is_none();
    let is_listed = match query.wants_previous {
        true => previous.is_some(),
        false => !has_only_past,
    };
    Ok(is_listed.then(|| KeyRow {
        policy: policy.name.clone(),
        key: (&saved.key).into(),
        used: seen.used,
        limit: seen.limit,
        remaining: seen.remaining,
        reset_after: seen.reset_after,
        tier: details.tier,
        credit: seen.credit.or(policy.settings().credits.then_some(0)),
        previous,
    }))
}
