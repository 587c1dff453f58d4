//! Random allows, charges, refunds, credits, retries and rollovers, against a reference that keeps every unit of usage.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use itertools::Itertools;

use crate::support::*;

const DAY: u64 = 86_400;
const KEPT: u64 = 2;
const TIERS: [(&str, usize); 2] = [("", 6), ("pro", 14)];
const POLICY: &str = "
[policies.default]
strategy = 'calendar-window'
config = { limit = 6, period = 'day', keepPeriods = 2 }
tiers.pro.config = { limit = 14 }
credits = true
thresholds = [50, 100]
id_ttl = '1h'
";

/// What has paid for one unit of usage, in the order that a refund takes them from the back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Payer {
    Limit,
    Credit,
    Nobody,
}

#[derive(Default)]
struct Ledger {
    credit: usize,
    granted: i64,
    days: BTreeMap<u64, Vec<Payer>>,
    tiers: HashMap<u64, &'static str>,
    /// By id: the cost of an allow, its time, and what it crossed.
    allows: HashMap<u8, (usize, u64, Vec<u32>)>,
    /// By id, whether the refund undid its allow.
    refunds: HashMap<u8, bool>,
}

impl Ledger {
    fn count(&self, day: u64, by: impl Fn(Payer) -> bool) -> usize {
        self.days.get(&day).into_iter().flatten().filter(|it| by(**it)).count()
    }

    fn used(&self, day: u64) -> usize {
        self.count(day, |_| true)
    }

    fn remaining(&self, day: u64, limit: usize) -> usize {
        limit.saturating_sub(self.count(day, |it| it != Payer::Credit)) + self.credit
    }

    /// What nobody has paid for goes to the limit if that now has room, and else to any credit.
    fn pay(&mut self, day: u64, limit: usize) {
        while let Some(place) =
            self.days.get(&day).and_then(|it| it.iter().position(|it| *it == Payer::Nobody))
        {
            let payer = match self.credit {
                _ if self.count(day, |it| it == Payer::Limit) < limit => Payer::Limit,
                0 => return,
                _ => Payer::Credit,
            };
            self.credit -= usize::from(payer == Payer::Credit);
            self.days.entry(day).or_default()[place] = payer;
        }
    }

    fn charge(&mut self, day: u64, cost: usize, (tier, limit): (&'static str, usize)) {
        self.days.entry(day).or_default().extend(vec![Payer::Nobody; cost]);
        self.tiers.insert(day, tier);
        self.pay(day, limit);
    }

    fn refund(&mut self, [day, today]: [u64; 2], cost: usize, limit: usize) {
        let Some(units) = self.days.get_mut(&day).filter(|it| !it.is_empty()) else { return };
        units.sort();
        self.credit += units
            .drain(units.len().saturating_sub(cost)..)
            .filter(|it| *it == Payer::Credit)
            .count();
        self.pay(today, limit);
    }
}

fn crossed(before: usize, after: usize, limit: usize) -> Vec<u32> {
    let is_reached = |used: usize, percent: u32| 100 * used >= percent as usize * limit;
    [50, 100].into_iter().filter(|it| !is_reached(before, *it) && is_reached(after, *it)).collect()
}

pub(super) async fn the_books_agree_with_the_reference(store: &Deployment) {
    let durable = store.durable(POLICY);
    let daemons: Vec<_> =
        (0..if store.url.is_some() { 2 } else { 1 }).map(|_| durable.start()).collect();
    let rpcs = daemons.iter().map(Daemon::rpc).collect_vec();
    for seed in 0..12 {
        let (mut random, mut ledger, mut now) =
            (Rng::with_seed(seed), Ledger::default(), 100 * DAY);
        let mut spent = HashMap::new();
        for step in 0..150 {
            now += random.choice([0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, DAY / 2, 2 * DAY]).unwrap();
            let rpc = random.choice(&rpcs).unwrap();
            let context = format!("seed {seed}, step {step}");
            let key = ask("", &seed.to_string()).at(now as f64);
            call(rpc, key.clone(), &mut ledger, &mut random, &context).await;

            let (today, seen) = (now / DAY, rpc.get_key(key.clone()).await);
            assert_eq!(
                (seen.used(), seen.credit()),
                (ledger.used(today) as u64, ledger.credit as u64),
                "{context}"
            );
            let mut expected =
                (today - KEPT..today).skip_while(|it| ledger.used(*it) == 0).collect_vec();
            expected.reverse();
            let expected = expected.into_iter().map(|day| {
                let tier = if ledger.used(day) > 0 { ledger.tiers[&day] } else { "" };
                (day, ledger.used(day), ledger.count(day, |it| it == Payer::Credit), tier)
            });
            let periods = seen.periods.iter().map(|it| {
                (
                    it.starts_at_sec as u64 / DAY,
                    it.used() as usize,
                    it.credit_used as usize,
                    &*it.tier,
                )
            });
            assert_eq!(periods.collect_vec(), expected.collect_vec(), "{context}");

            // By the daemon's own figures, the credit granted is what was spent and what is left.
            spent.retain(|day, _| *day < today - KEPT);
            let tomorrow = rpc.get_key(key.at((now + DAY) as f64)).await.periods;
            spent.extend(
                seen.periods
                    .iter()
                    .chain(&tomorrow)
                    .map(|it| (it.starts_at_sec as u64 / DAY, it.credit_used)),
            );
            assert_eq!(
                (spent.values().sum::<u64>() + seen.credit()) as i64,
                ledger.granted,
                "{context}"
            );
        }
    }
}

async fn call(rpc: &Rpc, key: AllowRequest, ledger: &mut Ledger, random: &mut Rng, context: &str) {
    let (now, tier @ (name, limit)) = (key.now_sec() as u64, random.choice(TIERS).unwrap());
    let (today, id) = (now / DAY, random.u8(..6));
    let (before, cost) = (ledger.used(today), usize::from(id) + 1);
    let request = key.clone().in_tier(name).costing(cost as u64);
    match random.u8(..10) {
        0..4 => {
            let answer = rpc.allow(request.id(&id.to_string())).await;
            let is_repeat = ledger.allows.contains_key(&id);
            if !is_repeat && cost <= ledger.remaining(today, limit) {
                ledger.charge(today, cost, tier);
                ledger.allows.insert(id, (cost, now, crossed(before, before + cost, limit)));
            }
            let expected = ledger.allows.get(&id).map(|it| &it.2);
            assert_eq!(
                (
                    answer.allowed().then_some(&answer.crossed),
                    answer.duplicate,
                    answer.remaining() as usize
                ),
                (expected, is_repeat, ledger.remaining(today, limit)),
                "{context}"
            );
        }
        4 | 5 if ledger.allows.get(&id).is_none_or(|it| it.1 / DAY + KEPT >= today) => {
            let answer = rpc.refund(request.id(&id.to_string()), None).await.unwrap();
            let is_new = ledger
                .refunds
                .get(&id)
                .is_none_or(|undid| *undid && ledger.allows.contains_key(&id));
            assert_eq!(answer.duplicate, !is_new, "{context}");
            if is_new {
                let undone = ledger.allows.remove(&id);
                ledger.refund([undone.as_ref().map_or(today, |it| it.1 / DAY), today], cost, limit);
                ledger.refunds.insert(id, undone.is_some());
            }
        }
        4..8 => {
            let (day, back) = (today - random.u64(..=KEPT), random.usize(1..6));
            let mut settlement =
                settlement(std::slice::from_ref(&request), &[request.clone().costing(back as u64)]);
            settlement.refunds[0].charged_at_sec = Some((day * DAY) as f64);
            let answer =
                rpc.stub().settle(settlement).await.unwrap().into_inner().charges.remove(0);
            ledger.refund([day, today], back, limit);
            ledger.charge(today, cost, tier);
            assert_eq!(answer.crossed, crossed(before, ledger.used(today), limit), "{context}");
        }
        _ => {
            let amount = random.choice([-9, -2, 3, 20]).unwrap();
            let (request_id, now_sec) = (random.u64(..).to_string(), key.now_sec);
            let credit = pb::CreditRequest {
                key: key.key,
                amount,
                request_id,
                now_sec,
                ..Default::default()
            };
            let sum = ledger.credit.checked_add_signed(amount as isize);
            assert_eq!(rpc.stub().credit(credit).await.is_ok(), sum.is_some(), "{context}");
            if let Some(sum) = sum {
                (ledger.credit, ledger.granted) = (sum, ledger.granted + amount);
                let last_tier = ledger.tiers.get(&today).copied();
                ledger.pay(today, TIERS[usize::from(last_tier == Some("pro"))].1);
            }
        }
    }
}
