//! The time of one decision in process, beside governor's keyed limiter; and that of a lease among many.
//!
//! Both get the same 16-byte keys in the same random order, read their own clock, and have a token
//! bucket that allows every request and forgets no key.
#![allow(missing_docs, clippy::unwrap_used, reason = "a benchmark")]

use std::collections::VecDeque;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use governor::{Quota, RateLimiter};
use limiterd::Limiter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CAPACITY: u32 = 100_000_000;

/// Made in the order of use, so that fetching the next key costs neither side a cache miss.
fn keys(count: usize) -> Vec<String> {
    let (mut numbers, mut random): (Vec<usize>, _) =
        ((0..count).collect(), fastrand::Rng::with_seed(7));
    random.shuffle(&mut numbers);
    numbers.iter().map(|number| format!("key:{number:012}")).collect()
}

/// The time for `threads` to make `decisions` between them, each on its own share of the keys.
fn time(
    keys: &[String],
    threads: usize,
    decisions: u64,
    allow: &(impl Fn(&String) -> bool + Sync),
) -> Duration {
    let start = Barrier::new(threads);
    let work = |share: &[String]| {
        // A short run must not keep to the first keys, which would then stay in the cache.
        let (before, after) = share.split_at(fastrand::usize(..share.len()));
        start.wait();
        let started = Instant::now();
        let turns = after.iter().chain(before).cycle().take((decisions as usize).div_ceil(threads));
        turns.for_each(|key| assert!(allow(black_box(key))));
        (started, Instant::now())
    };
    std::thread::scope(|scope| {
        let running: Vec<_> =
            keys.chunks(keys.len() / threads).map(|it| scope.spawn(|| work(it))).collect();
        let (starts, ends): (Vec<_>, Vec<_>) =
            running.into_iter().map(|it| it.join().unwrap()).unzip();
        *ends.iter().max().unwrap() - *starts.iter().min().unwrap()
    })
}

fn measure(
    criterion: &mut Criterion,
    name: &str,
    count: usize,
    allow: impl Fn(&String) -> bool + Sync,
) {
    // Filled in another order than it is asked in, or it would be read from end to end.
    (0..count).for_each(|number| assert!(allow(&format!("key:{number:012}"))));
    let keys = keys(count);
    for threads in [1, 2] {
        criterion.bench_function(&format!("{name}/{count}-keys/{threads}-threads"), |bencher| {
            bencher.iter_custom(|decisions| time(&keys, threads, decisions, &allow));
        });
    }
}

fn decisions(criterion: &mut Criterion) {
    for count in [1_000, 1_000_000] {
        let config = [("capacity", f64::from(CAPACITY)), ("refillPerSec", 1.0)];
        let ours = Limiter::new("token-bucket", config).unwrap();
        measure(criterion, "limiterd", count, move |key| {
            black_box(ours.allow(key, None).unwrap()).allowed
        });

        let quota =
            Quota::per_second(NonZeroU32::MIN).allow_burst(NonZeroU32::new(CAPACITY).unwrap());
        let theirs = RateLimiter::keyed(quota);
        measure(criterion, "governor", count, move |key| black_box(theirs.check_key(key)).is_ok());
    }
}

/// An acquire and a release. The oldest lease goes each time, so that every one of them is visited.
fn leases(criterion: &mut Criterion) {
    for count in [10, 10_000] {
        let limiter = Limiter::new("concurrency", [("limit", 1e9), ("leaseSec", 3600.0)]).unwrap();
        let acquire = || limiter.allow("key", None).unwrap().lease.unwrap();
        let mut held: VecDeque<_> = (0..count).map(|_| acquire()).collect();
        criterion.bench_function(&format!("leases/{count}-held"), |bencher| {
            bencher.iter(|| {
                held.push_back(acquire());
                assert!(limiter.release("key", held.pop_front().unwrap()).unwrap());
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(2));
    targets = decisions, leases
}
criterion_main!(benches);
