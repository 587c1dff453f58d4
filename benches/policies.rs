//! What the number of policies and overrides costs: refusing a key, sweeping one, memory at the cap,
//! and the longest wait while a policy changes.
//!
//! Each comparison gives both sides the same keys, under one policy or dealt out among 10,000.
#![allow(clippy::unwrap_used, reason = "a benchmark")]

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use limiterd::strategy::FixedWindow;
use limiterd::{Clock, Limiter, Micros, Options, Policy, Reason, Request};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MANY: usize = 10_000;
const CAP: usize = 64 << 20;
const ROUNDS: usize = 5;

#[derive(Default)]
struct HandClock(AtomicU64);

impl Clock for HandClock {
    fn now(&self) -> Micros {
        Micros::from_secs(self.0.load(Relaxed))
    }
}

fn window(secs: u64) -> FixedWindow {
    FixedWindow::new(1_000_000_000, Duration::from_secs(secs)).unwrap()
}

/// The policy and the name of each key.
fn keys(policies: usize, numbers: impl Iterator<Item = usize>) -> Vec<(String, String)> {
    numbers.map(|it| (format!("p{:04}", it % policies), format!("key:{it:012}"))).collect()
}

fn refusals(limiter: &Limiter, keys: &[(String, String)]) -> usize {
    let reason = |(policy, key): &(String, String)| {
        limiter.decide(Request::new(key).policy(policy)).unwrap().reason
    };
    keys.iter().filter(|key| reason(key) == Some(Reason::MemoryFull)).count()
}

/// A limiter that has been asked about `count` keys.
fn filled(policies: usize, count: usize, max_keys: Option<usize>) -> (Limiter, Arc<HandClock>) {
    let (mut options, clock) = (Options::default(), Arc::new(HandClock::default()));
    options.clock = Some(clock.clone());
    options.max_memory = CAP;
    let (limiter, mut policy) = (Limiter::with_options(options), Policy::new(window(60)));
    policy.max_keys = max_keys.map(|all| (all / policies) as u64);
    for (name, _) in keys(policies, 0..policies) {
        limiter.set_policy(&name, policy.clone()).unwrap();
    }
    refusals(&limiter, &keys(policies, 0..count));
    (limiter, clock)
}

fn nanos_to_refuse(policies: usize, max_keys: Option<usize>) -> f64 {
    let (limiter, _) = filled(policies, max_keys.unwrap_or(2_000_000), max_keys);
    let (late, started) = (keys(policies, 5_000_000..5_200_000), Instant::now());
    assert_eq!(refusals(&limiter, &late), late.len());
    started.elapsed().as_nanos() as f64 / late.len() as f64
}

/// In processor time, since a sweep sleeps between chunks.
fn nanos_to_sweep(policies: usize, count: usize, max_keys: Option<usize>) -> f64 {
    let on_cpu = || {
        // Sleeping brings the kernel's count up to date.
        std::thread::sleep(Duration::from_micros(1));
        let times = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        times.split(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let (limiter, clock) = filled(policies, count, max_keys);
    assert_eq!(limiter.key_count(), count);
    clock.0.store(60, Relaxed);
    let before = on_cpu();
    limiter.sweep();
    let nanos = on_cpu() - before;
    assert_eq!(limiter.key_count(), 0);
    nanos / count as f64
}

/// The longest that one call takes during `change`, on a policy whose million overridden keys all
/// have usage.
fn longest_wait(change: impl Fn(&Limiter)) -> f64 {
    let limiter = Limiter::with_options(Options::default());
    let (all, done) = (keys(1, 0..1_000_000), AtomicBool::new(false));
    limiter.set_policy("p0000", Policy::new(window(3600))).unwrap();
    let rule = limiterd::Rule::new(window(3600));
    all.iter().for_each(|(policy, key)| limiter.set_override(policy, key, rule.clone()).unwrap());
    refusals(&limiter, &all);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let waits = all.chunks(1).cycle().take_while(|_| !done.load(Relaxed)).map(|key| {
                let started = Instant::now();
                refusals(&limiter, key);
                started.elapsed()
            });
            waits.max().unwrap_or_default()
        });
        std::thread::sleep(Duration::from_millis(10));
        change(&limiter);
        done.store(true, Relaxed);
        caller.join().unwrap().as_secs_f64() * 1000.0
    })
}

/// The real daemon's peak above idle, as a share of its cap, under five million keys.
#[tokio::main(flavor = "current_thread")]
async fn peak_at_the_cap(policies: usize) -> f64 {
    let (file, rule) = (
        tempfile::NamedTempFile::new().unwrap(),
        "config = { capacity = 1, refillPerSec = 0.001 }",
    );
    let entry = |(name, _)| format!("[policies.{name}]\nstrategy = 'token-bucket'\n{rule}\n");
    std::fs::write(&file, keys(policies, 0..policies).into_iter().map(entry).collect::<String>())
        .unwrap();
    let program = std::env::var("LIMITERD").unwrap_or(env!("CARGO_BIN_EXE_limiterd").into());
    let mut command = Command::new(program);
    command.args([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--max-memory",
        &CAP.to_string(),
        "--config",
    ]);
    let mut daemon =
        command.arg(file.path()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let ready = BufReader::new(daemon.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let client = limiter_client::Client::builder(ready.trim_start_matches("listening on "));
    let client = client.timeout(Duration::from_secs(60)).connect().await.unwrap();
    let bytes = |field: &str| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
        let kib = status.split(field).nth(1).unwrap().split_whitespace().next().unwrap();
        kib.parse::<f64>().unwrap() * 1024.0
    };
    // What loading the file needed has been given back by then.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (idle, started, mut refused) = (bytes("VmRSS:"), Instant::now(), 0);
    for first in (0..5_000_000).step_by(1000).take_while(|_| started.elapsed().as_secs() < 30) {
        let batch = keys(policies, first..first + 1000).into_iter();
        let batch = batch.map(|(policy, key)| limiter_client::Request::new(key).policy(policy));
        refused += usize::from(!client.allow_each(batch).await.unwrap().allowed);
    }
    let peak = bytes("VmHWM:");
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    assert!(refused > 0, "memory never filled");
    (peak - idle) / CAP as f64
}

/// Takes turns, so that a noisy moment falls on both alike.
fn compare(what: &str, measure: impl Fn(usize) -> f64) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [1, MANY].map(&measure)).collect();
    let [one, many] = [0, 1].map(|side| {
        let mut figures: Vec<_> = rounds.iter().map(|round| round[side]).collect();
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    });
    let verdict = if many <= 2.0 * one { "met" } else { "MISSED" };
    println!(
        "{what:44} {one:6.0} ns with one policy, {many:6.0} with {MANY}: {:.2}, at most 2: {verdict}",
        many / one
    );
}

fn main() {
    let wanted = |name: &str| {
        let mut named = std::env::args().skip(1).filter(|it| !it.starts_with('-')).peekable();
        named.peek().is_none() || named.any(|it| it == name)
    };
    if wanted("refusal") {
        compare("refusing a key at --max-memory", |policies| nanos_to_refuse(policies, None));
        compare("refusing a key at max_keys", |policies| nanos_to_refuse(policies, Some(500_000)));
    }
    if wanted("sweep") {
        for (count, max_keys) in [(20_000, None), (500_000, None), (500_000, Some(500_000))] {
            let capped = if max_keys.is_some() { ", with max_keys" } else { "" };
            compare(&format!("sweeping one of {count} keys{capped}"), |it| {
                nanos_to_sweep(it, count, max_keys)
            });
        }
    }
    if wanted("peak") {
        let peak = peak_at_the_cap(MANY);
        let verdict = if peak <= 1.25 { "met" } else { "MISSED" };
        println!(
            "peak above idle with {MANY} policies: {peak:.2} of the cap, at most 1.25: {verdict}"
        );
    }
    if wanted("change") {
        let switch = longest_wait(|limiter| limiter.switch_policy("p0000", window(60)).unwrap());
        println!("longest call during a switch: {switch:.2} ms");
        let reload = longest_wait(|it| it.set_policy("p0000", Policy::new(window(60))).unwrap());
        println!("longest call while a new window keeps the overridden keys: {reload:.2} ms");
    }
}
