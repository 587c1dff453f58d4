//! `GetStatus`: what is wrong with this daemon, and what it has decided in the last hour.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;
use limiter_core::Error;
use limiter_store::blocking;
use limiter_store::storage::Problem;

use super::admin::size;
use super::{GrpcService, open, proto};
use crate::auth::Caller;
use crate::observe::{Hour, MINUTES, Verdicts};

impl GrpcService {
    /// It adds up every policy's minutes, so it keeps off the threads that decide.
    pub(super) async fn report_status(
        &self,
        call: tonic::Request<proto::GetStatusRequest>,
    ) -> Result<proto::GetStatusResponse, Error> {
        let ((caller, request), api) = (open(call)?, self.clone());
        blocking(move || api.status_for(&caller, &request)).await
    }

    fn status_for(
        &self,
        caller: &Caller,
        request: &proto::GetStatusRequest,
    ) -> proto::GetStatusResponse {
        let (store, observer) = (&self.service.store, &self.service.recorder.observer);
        let (snapshot, hour) = (store.limiter.snapshot(), observer.last_hour());
        let (mut total, mut sums) =
            ([Verdicts::default(); MINUTES], HashMap::<_, Verdicts>::default());
        for (place, policy, verdicts) in
            each(&hour).filter(|(_, policy, _)| caller.has_policy(policy))
        {
            total[place].add(verdicts);
            sums.entry(policy).or_default().add(verdicts);
        }

        let search = request.search.to_lowercase();
        let matching = snapshot.catalog.policies.iter().chain(&snapshot.internal.policies).filter(
            |(name, _)| {
                let is_named = request.policy.is_empty() || request.policy == **name;
                is_named && caller.has_policy(name) && name.to_lowercase().contains(&search)
            },
        );
        let ranked = matching.sorted_by_cached_key(|(name, _)| {
            let it = sums.get(name.as_str()).copied().unwrap_or_default();
            Reverse((it.denied, it.shadow_denied, it.allowed))
        });
        let policy_count = ranked.len() as u32;
        let shown = ranked.take(size(request.count, 10)).collect_vec();
        let mut minutes: HashMap<_, _> =
            shown.iter().map(|(name, _)| (name.as_str(), [Verdicts::default(); MINUTES])).collect();
        for (place, policy, verdicts) in each(&hour) {
            minutes.entry(policy).and_modify(|it| it[place].add(verdicts));
        }
        let policies = shown.iter().map(|(name, entry)| proto::Traffic {
            policy: name.to_string(),
            shadow: entry.settings().shadow,
            ..traffic(&minutes[name.as_str()])
        });

        let convert = |Problem { kind, message }| proto::Problem { kind: kind.into(), message };
        proto::GetStatusResponse {
            problems: self.problems().map(convert).collect(),
            total: Some(traffic(&total)),
            policies: policies.collect(),
            policy_count,
            fleet_size: store.upkeep.peers().map_or(0, |it| it.count() as u32),
            now_sec: hour.now.as_secs_f64(),
            started_at_sec: observer.started_at().as_secs_f64(),
            token: caller.author().token.as_deref().unwrap_or_default().into(),
            may_operate: !caller.only_reads(),
        }
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        let (store, observer) = (&self.service.store, &self.service.recorder.observer);
        let envoy = || self.envoy.iter().try_for_each(|it| it.check_ready());
        let not_ready = store.catalog.check_ready().and_then(|()| envoy()).err().map(|cause| {
            Problem { kind: "not_ready", message: format!("This daemon is not ready: {cause}.") }
        });
        not_ready.into_iter().chain(store.upkeep.problems()).chain(observer.problems())
    }
}

/// Each policy's verdicts in each minute, with that minute's place in a chart.
fn each(hour: &Hour) -> impl Iterator<Item = (usize, &str, Verdicts)> {
    let shown = hour.minutes.iter().filter(|(age, _)| *age < MINUTES);
    shown.flat_map(|(age, it)| {
        it.verdicts.iter().map(move |(name, it)| (MINUTES - 1 - age, &**name, *it))
    })
}

fn traffic(minutes: &[Verdicts]) -> proto::Traffic {
    let (allowed, denied, shadow_denied) =
        minutes.iter().map(|it| (it.allowed, it.denied, it.shadow_denied)).multiunzip();
    proto::Traffic { allowed, denied, shadow_denied, ..Default::default() }
}
