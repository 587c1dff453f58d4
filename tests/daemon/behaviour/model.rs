//! Random sequences of every operation, with each answer compared whole to the reference's.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use num_rational::Ratio;
use tonic::Code;

use super::reference::{Key, Kind, Rule, SECOND, Shape, secs};
use crate::support::*;

const POLICIES: [&str; 2] = ["one", "two"];
const KEYS: [&str; 2] = ["x", "y"];

pub(super) async fn every_operation_agrees_with_the_reference(store: &Deployment) {
    let daemon = store.daemon(&[]);
    for seed in 0..20 {
        let start = if seed % 2 == 0 { 10 } else { 1_798_000_000 };
        let mut world = World {
            rpc: daemon.rpc(),
            random: Rng::with_seed(seed),
            now: start * SECOND,
            policies: HashMap::new(),
            times: vec![0],
            receipts: HashMap::new(),
        };
        for name in POLICIES {
            world.recreate(name).await;
        }
        for step in 0..200 {
            world.step(&format!("seed {seed}, step {step}")).await;
        }
    }
}

struct World {
    rpc: Rpc,
    random: Rng,
    now: i128,
    policies: HashMap<&'static str, Policy>,
    /// Times that have been used, to refund at.
    times: Vec<i128>,
    /// By policy, key and id: the cost of the call that counted, its `decided_at_sec`, and when its delay ends.
    receipts: HashMap<(&'static str, &'static str, String), (i128, f64, i128)>,
}

#[derive(Clone)]
struct Policy {
    rule: Rule,
    shadow: bool,
    /// A policy that is made again has ids of its own.
    id_prefix: u64,
    overrides: HashMap<&'static str, Rule>,
    keys: HashMap<(&'static str, Shape), Key>,
    /// The shapes that it has been switched away from, whose usage is set aside.
    past_shapes: HashSet<Shape>,
}

type Item = (&'static str, &'static str, i128);

impl Policy {
    fn open(&mut self, key: &'static str) -> (Rule, &mut Key) {
        let rule = self.overrides.get(key).copied().unwrap_or(self.rule);
        (rule, self.keys.entry((key, rule.shape())).or_default())
    }

    fn allow(&mut self, key: &'static str, now: i128, cost: i128) -> AllowResponse {
        let (rule, key) = self.open(key);
        let answer = rule.allow(key, now, cost);
        match self.shadow {
            true => AllowResponse {
                allowed: Some(true),
                retry_after_sec: None,
                delay_sec: 0.0,
                ..answer
            },
            false => answer,
        }
    }

    fn start_fresh(&mut self, rule: Rule) {
        self.past_shapes.insert(std::mem::replace(&mut self.rule, rule).shape());
        self.overrides
            .values()
            .chain([&rule])
            .for_each(|it| _ = self.past_shapes.remove(&it.shape()));
        self.keys.retain(|(_, shape), _| self.past_shapes.contains(shape));
    }
}

impl World {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.random.usize(..from.len())]
    }

    /// Mostly one that usage under `like` carries over to.
    fn rule(&mut self, like: Option<Rule>) -> Rule {
        let (above, below) = self.pick(&[(1, 1), (5, 2), (1, 3), (7, 10), (22, 7)]);
        let kind = self.pick(&[Kind::Fixed, Kind::Log, Kind::Counter, Kind::Token, Kind::Leaky]);
        let window = self.pick(&[300_000, SECOND, 2_500_001]);
        let (kind, window) = like
            .filter(|_| self.random.u8(..4) > 0)
            .map_or((kind, window), |it| (it.kind, it.window));
        let mut rule = Rule {
            kind,
            window,
            limit: self.random.i128(0..9).into(),
            rate: Ratio::new(above, below),
        };
        if rule.is_bucket() {
            rule.limit += Ratio::new(self.pick(&[0, 0, 500_000, 1]), SECOND);
        }
        rule
    }

    fn item(&mut self) -> Item {
        (self.pick(&POLICIES), self.pick(&KEYS), self.pick(&[0, 1, 1, 1, 2, 3, 7]))
    }

    fn request(&self, (policy, key, cost): Item) -> AllowRequest {
        ask(policy, key).at(secs(self.now)).costing(cost as u64)
    }

    fn policy(&mut self, name: &str) -> &mut Policy {
        self.policies.get_mut(name).unwrap()
    }

    async fn recreate(&mut self, name: &'static str) {
        let rule = self.rule(None);
        _ = self.rpc.delete(name).await;
        self.rpc.switch(name, &rule.text()).await;
        let (overrides, keys, past_shapes) = Default::default();
        let id_prefix = self.random.u64(..);
        self.policies
            .insert(name, Policy { rule, shadow: false, id_prefix, overrides, keys, past_shapes });
    }

    async fn step(&mut self, context: &str) {
        let longest: i128 = self.pick(&[0, 0, 1, 50_000, 400_000, -100_000]);
        self.now += longest.signum() * self.random.i128(0..=longest.abs());
        self.times.push(self.now);
        let item @ (name, key, cost) = self.item();
        let (rpc, now, request) = (self.rpc.clone(), self.now, self.request(item));
        let context = &format!("{context}, under {}", self.policy(name).open(key).0.text());
        match self.random.u8(..100) {
            0..12 => self.once(item, context).await,
            12..16 => {
                let (rule, state) = self.policy(name).open(key);
                let (used, look) =
                    (rule.used(state, now).ceil().to_integer(), rule.allow(state, now, 0));
                let seen = rpc.get_key(request).await;
                assert_eq!(
                    (seen.used(), seen.remaining, seen.reset_after_sec, seen.retry_after_sec),
                    (used as u64, look.remaining, look.reset_after_sec, look.available_after_sec),
                    "{context}"
                );
            }
            16..45 => {
                let answer = rpc.allow(request).await;
                assert_eq!(answer, self.policy(name).allow(key, now, cost), "{context}");
                if let Some(wait) = answer.retry_after_sec {
                    let then = now + (wait * 1e6).round() as i128;
                    for (time, allowed) in [(then - 1, false), (then, true)] {
                        let retry = rpc.allow(self.request(item).at(secs(time)).dry()).await;
                        assert_eq!(retry.allowed(), allowed, "{context}");
                    }
                }
            }
            45..50 => {
                let expected = self.policy(name).clone().allow(key, now, cost);
                assert_eq!(rpc.allow(request.dry()).await, expected, "{context}");
            }
            50..56 => self.several(context).await,
            56..68 => self.all_or_nothing(context).await,
            68..83 => self.adjust(item, context).await,
            83..85 => {
                rpc.reset(name, key).await.unwrap();
                *self.policy(name).open(key).1 = Key::default();
            }
            _ => self.administer(name, key, context).await,
        }
    }

    /// An `Allow` with one of a few ids, so that many are repeats.
    async fn once(&mut self, item @ (name, key, cost): Item, context: &str) {
        let (now, prefix) = (self.now, self.policy(name).id_prefix);
        let id = format!("{prefix}-{}", self.random.u8(..4));
        let answer =
            self.rpc.stub().allow(self.request(item).id(&id)).await.map(|it| it.into_inner());
        let expected = match self.receipts.get(&(name, key, id.clone())).copied() {
            Some((first, ..)) if first != cost => {
                return assert_refused(
                    answer,
                    Code::InvalidArgument,
                    "request_id was first sent with",
                );
            }
            Some((_, decided_at_sec, go_at)) => {
                let policy = self.policy(name);
                let delay_sec = if policy.shadow { 0.0 } else { secs((go_at - now).max(0)) };
                AllowResponse {
                    duplicate: true,
                    decided_at_sec,
                    delay_sec,
                    ..policy.allow(key, now, 0)
                }
            }
            None => {
                let (rule, state) = self.policy(name).open(key);
                let delay =
                    (rule.allow(&mut state.clone(), now, cost).delay_sec * 1e6).round() as i128;
                let first = self.policy(name).allow(key, now, cost);
                if cost > 0 && first.reason() == Reason::Unspecified {
                    let go_at = if delay > 0 { now + delay } else { 0 };
                    self.receipts.insert((name, key, id), (cost, first.decided_at_sec, go_at));
                }
                first
            }
        };
        assert_eq!(answer.unwrap(), expected, "{context}");
    }

    async fn several(&mut self, context: &str) {
        let items: Vec<_> = (0..4).map(|_| self.item()).collect();
        let (now, requests): (_, Vec<_>) =
            (self.now, items.iter().map(|it| self.request(*it)).collect());
        let answers = match self.random.bool() {
            true => self.rpc.batch(&requests, false).await.responses,
            false => self.rpc.stream(requests).await,
        };
        let expected =
            items.iter().map(|&(name, key, cost)| self.policy(name).allow(key, now, cost));
        assert_eq!(answers, expected.collect::<Vec<_>>(), "{context}");
    }

    async fn all_or_nothing(&mut self, context: &str) {
        let items: Vec<_> = (0..self.random.u8(1..4)).map(|_| self.item()).collect();
        let (now, mut after, mut decided) = (self.now, self.policies.clone(), HashMap::new());
        for &(name, key, _) in &items {
            let sum = items.iter().filter(|it| (it.0, it.1) == (name, key)).map(|it| it.2).sum();
            decided
                .entry((name, key))
                .or_insert_with(|| after.get_mut(name).unwrap().allow(key, now, sum));
        }
        let commits = decided.values().all(AllowResponse::allowed);
        if commits {
            self.policies = after;
        }
        for ((name, key), answer) in decided.iter_mut().filter(|(_, it)| !commits && it.reason == 0)
        {
            *answer = self.policy(name).allow(key, now, 0);
            if !self.policy(name).shadow {
                (answer.allowed, answer.reason, answer.delay_sec) =
                    (Some(false), Reason::BatchDenied.into(), 0.0);
            }
        }
        let requests: Vec<_> = items.iter().map(|it| self.request(*it)).collect();
        let batch = self.rpc.batch(&requests, true).await;
        let expected: Vec<_> = items.iter().map(|it| decided[&(it.0, it.1)].clone()).collect();
        assert_eq!((batch.allowed(), batch.responses), (commits, expected), "{context}");
    }

    async fn adjust(&mut self, item @ (name, key, cost): Item, context: &str) {
        let (rpc, now, request) = (self.rpc.clone(), self.now, self.request(item));
        let recent = self.times[self.times.len().saturating_sub(self.random.usize(1..8))];
        let (charges, charged_at) = (self.random.bool(), self.random.bool().then_some(recent));
        let (rule, state) = self.policy(name).open(key);
        let answer = if charges {
            rule.count(state, now, cost);
            rpc.charge(request).await.map(|it| (it.remaining, it.reset_after_sec))
        } else {
            let answer = rpc.refund(request, charged_at.map(secs)).await;
            if rule.kind == Kind::Leaky {
                return assert_refused(answer, Code::FailedPrecondition, "paces");
            }
            rule.refund(state, now, cost, charged_at);
            answer.map(|it| (it.remaining, it.reset_after_sec))
        };
        let expected = rule.allow(state, now, 0);
        assert_eq!(answer.unwrap(), (expected.remaining, expected.reset_after_sec), "{context}");
    }

    async fn administer(&mut self, name: &'static str, key: &'static str, context: &str) {
        let (rpc, old, choice) = (self.rpc.clone(), self.policy(name).rule, self.random.u8(..15));
        let (like, other) = (self.rule(Some(old)), self.rule(None));
        let policy = self.policy(name);
        match choice {
            0..5 => {
                let carried = rpc.try_switch(name, &like.text(), true).await.is_ok();
                assert_eq!(carried, old.shape() == like.shape(), "{context}");
                policy.rule = if carried { like } else { old };
            }
            5..7 => {
                rpc.switch(name, &other.text()).await;
                policy.start_fresh(other);
            }
            7..10 => {
                rpc.set_override(name, key, &like.text()).await.unwrap();
                policy.overrides.insert(key, like);
            }
            10..13 => {
                let deleted = rpc.delete_override(name, key).await.is_ok();
                assert_eq!(deleted, policy.overrides.remove(key).is_some(), "{context}");
            }
            13 => {
                policy.shadow = rpc.update(name, Some(!policy.shadow), None).await.unwrap().shadow
            }
            _ => self.recreate(name).await,
        }
    }
}
