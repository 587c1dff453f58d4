//! Asks the service about each limit of a call: by itself, with its list, or with the whole call.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use limiter_core::Error;
use limiter_core::pipeline::Request;
use limiter_core::pipeline::{Answers, Mode};
use limiter_core::step::{Action, BatchRole, Reason};

use super::Behaviour;
use super::check::MatchedDescriptor;
use super::limit::{CountDenied, Limit};
use crate::auth::Caller;
use crate::service::Service;

/// Which requests are counted together or not at all. Groups start in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// Each by itself. Negative hits are always here: they are given back whatever becomes of the rest.
    Alone,
    /// The `rate_limits` of the descriptor with this number.
    List(usize),
    WholeCall,
}

/// An answer for each of every descriptor's limits, in order.
pub(super) async fn decide(
    service: &Service,
    caller: &Caller,
    checks: &[Option<MatchedDescriptor<'_>>],
    behaviour: &Behaviour,
) -> Result<Answers, Error> {
    let quotas_can_deny = quotas_can_deny(checks, behaviour);
    let (mut groups, mut count) = (BTreeMap::<Group, (Vec<usize>, Vec<Request>)>::new(), 0);
    for (number, check) in checks.iter().flatten().enumerate() {
        let mut requests: Vec<_> = requests(check, behaviour).collect();
        let group = match requests.len() {
            _ if check.is_negative => Group::Alone,
            _ if behaviour.all_or_nothing => Group::WholeCall,
            0 | 1 => Group::Alone,
            _ => Group::List(number),
        };
        if group == Group::WholeCall {
            let role = match (check.rule().is_shadow, is_quota(Some(check), behaviour)) {
                (false, false) => BatchRole::Required,
                (false, true) if quotas_can_deny => BatchRole::Alternative,
                _ => BatchRole::Ignored,
            };
            requests = in_role(service, caller, requests, role).await?;
        }
        let (places, members) = groups.entry(group).or_default();
        places.extend(count..count + requests.len());
        count += requests.len();
        members.extend(requests);
    }
    let batches = groups.iter().map(async |(group, (_, requests))| match group {
        Group::Alone => service.run(caller, requests, Mode::Each).await,
        Group::List(_) | Group::WholeCall => {
            service.run(caller, requests, Mode::AllOrNothing).await
        }
    });
    let answers = try_join_all(batches.collect::<Vec<_>>()).await?;
    let places = groups.values().flat_map(|(places, _)| places);
    let placed: BTreeMap<_, _> =
        places.zip(answers.into_iter().flat_map(|it| it.answers)).collect();
    Ok(placed.into_values().collect())
}

/// Gives one descriptor's requests their role in the whole call's batch.
///
/// That batch may pass although a shadow's or a quota's list is denied, and the rest of such a list must
/// still spend nothing. Batches do not nest, so the list is tried first.
async fn in_role<'a>(
    service: &Service,
    caller: &Caller,
    requests: Vec<Request<'a>>,
    role: BatchRole,
) -> Result<Vec<Request<'a>>, Error> {
    if role == BatchRole::Required || requests.len() <= 1 {
        return Ok(requests.into_iter().map(|it| it.role(role)).collect());
    }
    let trial: Vec<_> = requests.iter().cloned().map(Request::dry_run).collect();
    let tried = service.run(caller, &trial, Mode::AllOrNothing).await?.answers;
    let requests = requests.into_iter().zip(tried).map(|(request, tried)| {
        match tried.is_ok_and(|it| it.reason == Some(Reason::BatchDenied)) {
            true if request.counts_if_denied() => request.role(BatchRole::Ignored),
            true => request.role(BatchRole::Ignored).cost(0),
            false => request.role(role),
        }
    });
    Ok(requests.collect())
}

/// Whether a descriptor is one of the quotas, which deny a call only if they all do. As in the original,
/// `--envoy-quota-mode` makes one even of a descriptor that has no rule, but never of an unlimited or a blocked one.
pub(super) fn is_quota(check: Option<&MatchedDescriptor>, behaviour: &Behaviour) -> bool {
    check.map_or(behaviour.quota_mode, |check| {
        !check.is_unlimited()
            && !check.is_blocked()
            && (behaviour.quota_mode || check.rule().is_quota)
    })
}

fn quotas_can_deny(checks: &[Option<MatchedDescriptor>], behaviour: &Behaviour) -> bool {
    let mut quotas = checks.iter().map(Option::as_ref).filter(|it| is_quota(*it, behaviour));
    quotas.all(|check| check.is_some_and(|it| !it.rule().is_shadow && !it.is_negative))
}

fn requests<'a>(
    check: &'a MatchedDescriptor,
    behaviour: &'a Behaviour,
) -> impl Iterator<Item = Request<'a>> {
    check.limits().map(move |limit| request(check, limit, behaviour))
}

fn request<'a>(
    check: &'a MatchedDescriptor,
    limit: &'a Limit,
    behaviour: &Behaviour,
) -> Request<'a> {
    let request = Request::new(&check.key)
        .cost(check.hits)
        .under_own_rule(&limit.policy, &limit.rule)
        .listed_as(check.address.as_ref())
        .shadow(check.rule().is_shadow || behaviour.shadow);
    let counts_if_denied = match limit.count_denied {
        CountDenied::Always => true,
        CountDenied::IfStated if !check.states_hits => false,
        // 0 hits spend nothing either way, and must still find an overdrawn key over.
        CountDenied::ByDefault | CountDenied::IfStated => {
            !behaviour.all_or_nothing || check.hits == 0
        }
        CountDenied::Never => false,
    };
    match check.is_negative {
        // A slot that was handed out stays booked, so this only reports the key.
        true if limit.rule.paces() => request.cost(0).dry_run(),
        true => request.action(Action::Refund { charged_at: None }),
        false if counts_if_denied => request.action(Action::Hit),
        false => request,
    }
}
