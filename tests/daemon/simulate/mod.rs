//! `limiterd simulate`.

mod formats;
mod logs;
mod report;
mod servers;
mod suggest;
mod verdicts;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::support::*;

/// Two minutes before a midnight in UTC.
const START: i64 = 1_772_495_880;
/// Under this each request is denied, so a report lists every key with its count.
const DENY_ALL: &str = "--strategy fixed-window --set limit=0,windowSec=1h";

/// Each strategy that can be simulated, with all of its config but the limit, and the name of that.
const STRATEGIES: [(&str, &str, &str); 7] = [
    ("calendar-window", "period=day", "limit"),
    ("fixed-window", "windowSec=7", "limit"),
    ("leaky-bucket", "leakPerSec=0.4", "capacity"),
    ("lockout", "windowSec=9,blockSec=4,factor=2", "limit"),
    ("sliding-window-counter", "windowSec=10", "limit"),
    ("sliding-window-log", "windowSec=10", "limit"),
    ("token-bucket", "refillPerSec=0.3", "capacity"),
];

/// Runs `simulate` with `flags`, which are split at spaces, on `input` as its standard input.
fn simulate(flags: &str, input: impl AsRef<[u8]>) -> Finished {
    let arguments: Vec<_> = ["simulate"].into_iter().chain(flags.split_whitespace()).collect();
    run_with_input(&arguments, input.as_ref())
}

#[track_caller]
fn report(flags: &str, input: impl AsRef<[u8]>) -> Value {
    let finished = simulate(&format!("--json --top 100000 {flags}"), input);
    assert_eq!(finished.code, 0, "{}", finished.err);
    serde_json::from_str(&finished.out).unwrap()
}

#[track_caller]
fn refusal(flags: &str, input: impl AsRef<[u8]>) -> String {
    let finished = simulate(flags, input);
    assert_eq!((finished.code, &*finished.out), (2, ""), "{}", finished.err);
    finished.err
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn denials(report: &Value) -> BTreeMap<String, u64> {
    let keys = report["most_denied"].as_array().unwrap().iter();
    keys.map(|it| (it["key"].as_str().unwrap().into(), number(&it["denied"]))).collect()
}

fn counts<const N: usize>(pairs: [(&str, u64); N]) -> BTreeMap<String, u64> {
    pairs.map(|(key, count)| (key.into(), count)).into()
}

/// A line in the combined format, this many seconds after `START`.
fn line(ip: &str, second: i64, request: &str) -> String {
    let time = Timestamp::from_second(START + second).unwrap().strftime("%d/%b/%Y:%H:%M:%S %z");
    format!("{ip} - - [{time}] \"{request} HTTP/1.1\" 200 512 \"-\" \"test\"\n")
}

/// Keys and times over five minutes, a few of them busy. They are up to a minute out of order, and many are tied.
fn traffic(seed: u64, count: usize) -> Vec<(String, f64)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let request = |at: usize| {
        let key = format!("192.0.2.{}", (random.f64().powi(3) * 200.0) as u8);
        (key, START as f64 + (at * 960 / count + random.usize(..240)) as f64 / 4.0)
    };
    (0..count).map(request).collect()
}

fn as_csv(traffic: &[(String, f64)]) -> String {
    traffic.iter().fold("ip,time\n".into(), |text, (key, time)| text + &format!("{key},{time}\n"))
}
