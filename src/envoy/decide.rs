//! Asks the service about each limit of a call: by itself, with its list, or with the whole call.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use smallvec::smallvec;

use super::check::Check;
use super::limit::{CountDenied, Limit};
use super::{Behaviour, Few};
use crate::error::Error;
use crate::limiter::Request;
use crate::service::Service;
use crate::step::{Action, Answer, BatchRole, Reason};

pub(super) type Answers = Few<Result<Answer, Error>>;

/// Which requests are counted together or not at all. Groups start in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// Each by itself. Negative hits are always here: they are given back whatever becomes of the rest.
    Alone,
    /// The `rate_limits` of the descriptor with this number.
    List(usize),
    WholeCall,
}

/// An answer for each of every check's limits, in order.
#[inline]
pub(super) async fn decide(
    service: &Service,
    checks: &[Option<Check<'_>>],
    behaviour: &Behaviour,
) -> Result<Answers, Error> {
    if let [Some(check)] = checks
        && let [limit] = &*check.rule().list
    {
        return Ok(smallvec![service.run(&request(check, limit, behaviour)).await]);
    }
    // Boxed, or its size would slow the usual call.
    Box::pin(decide_several(service, checks, behaviour)).await
}

async fn decide_several(
    service: &Service,
    checks: &[Option<Check<'_>>],
    behaviour: &Behaviour,
) -> Result<Answers, Error> {
    let is_apart = |check: &Check| check.rule().list.len() <= 1;
    if behaviour.all_or_nothing || !checks.iter().flatten().all(is_apart) {
        return decide_in_groups(service, checks, behaviour).await;
    }
    let requests = checks.iter().flatten().flat_map(|check| requests(check, behaviour));
    Ok(service.run_each(&requests.collect::<Vec<_>>()).await?.answers.into())
}

async fn decide_in_groups(
    service: &Service,
    checks: &[Option<Check<'_>>],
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
            requests = in_role(service, requests, role).await?;
        }
        let (places, members) = groups.entry(group).or_default();
        places.extend(count..count + requests.len());
        count += requests.len();
        members.extend(requests);
    }
    let batches = groups.iter().map(async |(group, (_, requests))| match group {
        Group::Alone => service.run_each(requests).await,
        Group::List(_) | Group::WholeCall => service.run_all_or_nothing(requests).await,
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
    requests: Vec<Request<'a>>,
    role: BatchRole,
) -> Result<Vec<Request<'a>>, Error> {
    if role == BatchRole::Required || requests.len() <= 1 {
        return Ok(requests.into_iter().map(|it| it.role(role)).collect());
    }
    let trial: Vec<_> = requests.iter().cloned().map(Request::dry_run).collect();
    let tried = service.run_all_or_nothing(&trial).await?.answers;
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
/// `--envoy-quota-mode` makes one even of a descriptor that has no rule, but never of an unlimited one.
pub(super) fn is_quota(check: Option<&Check>, behaviour: &Behaviour) -> bool {
    check.map_or(behaviour.quota_mode, |check| {
        !check.is_unlimited() && (behaviour.quota_mode || check.rule().is_quota)
    })
}

fn quotas_can_deny(checks: &[Option<Check>], behaviour: &Behaviour) -> bool {
    let mut quotas = checks.iter().map(Option::as_ref).filter(|it| is_quota(*it, behaviour));
    quotas.all(|check| check.is_some_and(|it| !it.rule().is_shadow && !it.is_negative))
}

fn requests<'a>(check: &'a Check, behaviour: &'a Behaviour) -> impl Iterator<Item = Request<'a>> {
    check.limits().map(move |limit| request(check, limit, behaviour))
}

fn request<'a>(check: &'a Check, limit: &'a Limit, behaviour: &Behaviour) -> Request<'a> {
    let request = Request::new(&check.key)
        .cost(check.hits)
        .under_own_rule(&limit.policy, &limit.rule)
        .shadow(check.rule().is_shadow || behaviour.shadow);
    let counts_if_denied = match limit.count_denied {
        CountDenied::Always => true,
        // 0 hits spend nothing either way, and must still find an overdrawn key over.
        CountDenied::ByDefault => !behaviour.all_or_nothing || check.hits == 0,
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
