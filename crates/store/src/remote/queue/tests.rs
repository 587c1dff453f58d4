use std::collections::BTreeMap;
use std::sync::LazyLock;

use limiter_core::pipeline::{Answers, Mode};
use limiter_core::rule::Rule;
use limiter_core::step::{Action, Ask, Op};
use limiter_core::strategy::TokenBucket;
use tokio::sync::oneshot::Receiver;

use super::*;
use crate::remote::testing::JobMaker;

fn rule() -> Rule {
    Rule::new(TokenBucket::new(10.0, 1.0).unwrap())
}

/// A job whose cost is its `number`, so that it can be told from the others.
fn job(number: u64, keys: &[usize]) -> (Job, Receiver<Answers>) {
    static MAKER: LazyLock<JobMaker> = LazyLock::new(JobMaker::new);
    MAKER.job(
        keys.iter().map(|key| (key.to_string(), rule(), Ask::allow(number))),
        Mode::AllOrNothing,
    )
}

#[test]
fn each_key_sees_its_jobs_in_order_and_is_in_one_exchange_at_a_time() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (key_count, limit) = (random.usize(1..30), random.usize(1..100));
        let (mut queue, mut in_flight, mut callers) = (Queue::default(), Vec::new(), Vec::new());
        let mut waiting = BTreeMap::<Arc<str>, VecDeque<u64>>::new();
        while callers.len() < 300 || !in_flight.is_empty() {
            for _ in 0..random.usize(..8).min(300 - callers.len()) {
                let (size, number) = (random.usize(1..4), callers.len() as u64);
                let (job, caller) = job(number, &random.choose_multiple(0..key_count, size));
                job.keys()
                    .for_each(|key| waiting.entry(key.clone()).or_default().push_back(number));
                queue.add(vec![job]);
                callers.push(caller);
            }
            for _ in 0..random.usize(..3).min(in_flight.len()) {
                let group: Group = in_flight.swap_remove(random.usize(..in_flight.len()));
                for (item, call) in
                    group.jobs.iter().flat_map(|job| job.items.iter().zip(job.calls()))
                {
                    assert_eq!(group.keys[item.usage.number], item.usage.name);
                    let oldest = waiting.get_mut(&item.usage.name).unwrap().pop_front();
                    assert_eq!(oldest, Some(call.ask.op.cost), "seed {seed}");
                }
                queue.release(&group);
            }
            in_flight.extend(queue.take(limit));

            let keys: Vec<_> = in_flight.iter().flat_map(|group| &group.keys).collect();
            assert_eq!(keys.len(), keys.iter().collect::<HashSet<_>>().len());
            // Only the job that reaches the limit may pass it.
            let weight: usize = in_flight.iter().map(|group| group.weight).sum();
            assert!(weight < limit + 3 * (KEY_WEIGHT + 1), "seed {seed}");
        }
        assert!(waiting.values().all(VecDeque::is_empty), "seed {seed} left jobs behind");
    }
}

#[test]
fn any_number_of_equal_calls_weigh_as_one() {
    let (mut queue, rule, maker) = (Queue::default(), rule(), JobMaker::new());
    let same = |_| maker.job([("key".into(), rule.clone(), Ask::allow(1))], Mode::Each);
    let (jobs, _callers): (Vec<_>, Vec<_>) = (0..1000).map(same).unzip();
    queue.add(jobs);
    let [group] = &queue.take(10)[..] else { panic!("one key is one group") };
    assert_eq!((group.jobs.len(), group.weight), (1000, KEY_WEIGHT + 1));
}

#[test]
fn a_caller_that_has_gone_gets_no_verdict_but_is_still_charged() {
    let charge = Op { action: Action::Charge, ..Ask::allow(1).op };
    let charge = [("1".into(), rule(), Ask { op: charge, ..Ask::allow(1) })];
    let mut queue = Queue::default();
    queue.add(vec![job(1, &[0]).0, JobMaker::new().job(charge, Mode::Each).0]);
    let groups = queue.take(100);
    assert_eq!(groups.iter().map(|it| &*it.jobs[0].calls()[0].key).collect::<Vec<_>>(), ["1"]);
}
