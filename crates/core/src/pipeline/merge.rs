//! Making one call of an all-or-nothing batch's items for one key, so that their costs must fit together.

use foldhash::HashMap;

use super::{Item, Part, Prepared, Request, Route};
use crate::error::Error;
use crate::step::IdUse;

/// Leaves one of `calls` for each policy, key and request id, and routes the `items` to those. A call that has
/// no id gets the sum of its items' costs. Refunds are not summed, since each may be for another time.
pub(super) fn by_key<'a>(
    requests: &[Request],
    items: &mut [Item],
    calls: Vec<Prepared<'a>>,
) -> Vec<Prepared<'a>> {
    let mut keys = HashMap::<_, Vec<(usize, &Prepared)>>::default();
    for (number, item) in items.iter().enumerate() {
        if let Route::Storage { call, .. } = item.route {
            let call = &calls[call];
            // Two names of a policy that is being renamed have one budget.
            let refund = call.ask.op.action.is_refund().then(|| call.ask.id.digest().ok_or(number));
            let key = (call.policy.namespace(), call.label, &call.key, refund);
            keys.entry(key).or_default().push((number, call));
        }
    }
    let mut keys: Vec<_> = keys.into_values().collect();
    keys.sort_unstable_by_key(|members| members[0].0);

    let mut merged = Vec::with_capacity(calls.len());
    for (key_number, members) in (0..).zip(keys) {
        let first = &requests[members[0].0];
        if let Some(field) = members.iter().find_map(|(number, _)| clash(first, &requests[*number]))
        {
            let problem = "must be the same for one policy and key in an all_or_nothing batch";
            members
                .iter()
                .for_each(|(it, _)| items[*it] = Item::refused(Error::invalid(field, problem)));
            continue;
        }
        let (start, mut places) = (merged.len(), HashMap::<IdUse, usize>::default());
        for &(number, call) in &members {
            let place = *places.entry(call.ask.id).or_insert(merged.len());
            let part = match call.ask.id {
                _ if place == merged.len() => Part::First,
                IdUse::None => Part::Added,
                _ => Part::Repeat,
            };
            items[number].route = Route::Storage { call: place, part };
            match merged.get_mut(place) {
                None => merged.push(Prepared::clone(call)),
                Some(sum) if part == Part::Added => add(sum, call),
                Some(earlier) => {
                    if let Err(error) = Error::same_cost(earlier.ask.op.cost, call.ask.op.cost) {
                        items[number] = Item::refused(error);
                    }
                }
            }
        }
        merged[start..].iter_mut().for_each(|call| call.ask.key_number = key_number);
        // Items that share a verdict must also agree on what it means for the batch.
        let shadow = members.iter().all(|(number, _)| items[*number].labels.shadow);
        for (number, _) in members {
            if let Item { route: Route::Storage { call, .. }, labels, .. } = &mut items[number] {
                (labels.role, labels.shadow) = (merged[*call].ask.role, shadow);
            }
        }
    }
    merged
}

/// The field in which two requests for one key differ, of those that they must share.
fn clash(one: &Request, other: &Request) -> Option<&'static str> {
    let agreed = [
        ("now_sec", one.ask.op.caller_time == other.ask.op.caller_time),
        ("tier", one.tier == other.tier),
        ("priority", one.priority == other.priority),
        ("options", one.options.agrees_with(other.options)),
    ];
    agreed.into_iter().find(|(_, agrees)| !agrees).map(|(field, _)| field)
}

fn add<'a>(sum: &mut Prepared<'a>, call: &Prepared<'a>) {
    // Envoy's check of 0 hits must not decide how another item's cost is counted.
    if sum.ask.op.cost == 0 && call.ask.op.cost > 0 {
        sum.ask.op.action = call.ask.op.action;
    }
    sum.ask.op.cost = sum.ask.op.cost.saturating_add(call.ask.op.cost);
    sum.ask.role = sum.ask.role.max(call.ask.role);
    // Only Envoy's descriptors, and those two names, can bring different rules for one key.
    if call.rule.limit() < sum.rule.limit() {
        sum.rule = call.rule.clone();
    }
}
