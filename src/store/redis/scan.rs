//! Reading and writing many keys' usage in the store, in trips that are too short to hold up decisions.

use std::time::Duration;

use itertools::Itertools;

use super::link::ScanPlace;
use super::usage::{Contents, Stored};
use super::{Fleet, Shared};
use crate::error::Error;
use crate::memory::{InForce, SavedKey};
use crate::step::forget_at_of;
use crate::store::record::UsageRecords;
use crate::text::Quoted;

const KEYS_IN_A_TRIP: usize = 64;

impl Fleet {
    /// As [`Store::scan`](crate::store::Store::scan). A key can be met twice, if the store shrinks its table.
    pub(in crate::store) async fn scan(
        &self,
        at: Option<ScanPlace>,
        policy: Option<&str>,
        count: usize,
    ) -> Result<(UsageRecords, Option<ScanPlace>), Error> {
        self.shared.scan(&self.shared.limiter.memory.in_force(), at, policy, count).await
    }

    pub(in crate::store) async fn put(&self, records: &UsageRecords) -> Result<(), Error> {
        let Shared { names, link, limiter, .. } = &*self.shared;
        let mut keys = records.keys().peekable();
        while keys.peek().is_some() {
            let (now, token) = (limiter.memory.now(), fastrand::u64(..).to_le_bytes());
            let commands =
                keys.by_ref().take(KEYS_IN_A_TRIP).map(|SavedKey { policy, label, key, usage }| {
                    let name = names.usage(policy, label, &String::from_utf8_lossy(key));
                    let command = match forget_at_of(usage) {
                        None => redis::cmd("DEL").arg(&*name).clone(),
                        Some(forget_at) => {
                            let Stored(value) = Stored::new(Contents { token, forget_at, usage });
                            let lifetime =
                                (Duration::from(forget_at - now) + link.slack()).as_millis() as u64;
                            redis::cmd("SET")
                                .arg(&*name)
                                .arg(&*value)
                                .arg("PX")
                                .arg(lifetime)
                                .clone()
                        }
                    };
                    (name, command)
                });
            link.ask_each::<()>(commands.collect_vec()).await?;
        }
        Ok(())
    }
}

impl Shared {
    /// The next keys whose labels are those of `in_force`.
    pub(super) async fn scan(
        &self,
        in_force: &InForce,
        at: Option<ScanPlace>,
        policy: Option<&str>,
        count: usize,
    ) -> Result<(UsageRecords, Option<ScanPlace>), Error> {
        let pattern = self.names.usage_pattern(policy);
        let (names, next) = self.link.scan(at, &pattern, count.clamp(16, KEYS_IN_A_TRIP)).await?;
        let is_wanted =
            |saved: &SavedKey| policy.is_none_or(|it| it == saved.policy) && in_force.owns(saved);
        let found = names.iter().filter_map(|name| Some((&**name, self.names.parse_usage(name)?)));
        let found = found.filter(|(_, it)| is_wanted(&it.with(&[]))).collect_vec();
        let values = self.link.get_each(found.iter().map(|(name, _)| *name)).await?;

        let (mut records, now) = (UsageRecords::default(), self.limiter.memory.now());
        for ((name, parts), value) in found.iter().zip(values) {
            let (Some(value), Ok(active)) = (value, in_force.get(parts.policy)) else { continue };
            let (stored, (rule, _)) = (Stored(value.into()), active.entry.rule_for(&parts.key));
            let is_readable = |it: &Contents| {
                rule.as_unknown().is_some() || rule.new_value().decode(it.usage).is_ok()
            };
            match stored.contents().filter(|it| it.forget_at <= now || is_readable(it)) {
                Some(contents) if contents.forget_at > now => {
                    records.add(parts.with(contents.usage))
                }
                Some(_) => {}
                None => self.health.unreadable_values.report(format_args!(
                    "the store's value cannot be read at {}, so it is left out",
                    Quoted(name)
                )),
            }
        }
        Ok((records, next))
    }
}
