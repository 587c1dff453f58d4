use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use limiter_core::strategy::FixedWindow;
use limiter_core::{Clock, Options, Policy};
use limiter_store::storage::Span;

use super::*;

const START: u64 = 30_000_000;

/// It stands at the start of this minute.
struct Minutes(AtomicU64);

impl Clock for Minutes {
    fn now(&self) -> Micros {
        Micros::from_secs(60 * self.0.load(Relaxed))
    }
}

/// Its limiter allows each key one request a day.
fn observer(clock: &Arc<Minutes>) -> Arc<Observer> {
    let mut options = Options::default();
    options.clock = Some(clock.clone());
    let limiter = Limiter::with_options(options);
    let one_a_day = FixedWindow::new(1, Duration::from_secs(86_400)).unwrap();
    limiter.set_policy("default", Policy::new(one_a_day)).unwrap();
    Observer::new(limiter.into(), false, 0)
}

/// Daemons that share a clock.
fn daemons<const N: usize>() -> (impl Fn(u64), [Recorder; N]) {
    let clock = Arc::new(Minutes(START.into()));
    let daemons = [(); N].map(|()| observer(&clock).recorder());
    let all = daemons.clone();
    let go_to = move |minute| {
        clock.0.store(minute, Relaxed);
        all.iter().for_each(|it| it.observer.next_second());
    };
    (go_to, daemons)
}

fn ask(daemon: &Recorder, key: &str, times: usize) {
    for _ in 0..times {
        daemon.record(None, &[Request::new(key)], &[daemon.observer.limiter.decide(key)]);
    }
}

fn denials(daemon: &Recorder, minutes: usize, reports: &[(Span, Vec<u8>)]) -> u64 {
    daemon.observer.most_denied(minutes, reports).iter().map(Denied::count).sum()
}

#[test]
fn a_minute_is_kept_for_an_hour() {
    let (go_to, [daemon]) = daemons();
    ask(&daemon, "ann", 4);
    go_to(START + 10);
    ask(&daemon, "ann", 2);
    let hour = daemon.observer.last_hour();
    let counts = hour.minutes.iter().map(|(age, it)| (*age, it.verdicts[0].1));
    let counts: Vec<_> = counts.map(|(age, it)| (age, it.allowed, it.denied)).collect();
    assert_eq!(counts, [(10, 1, 3), (0, 0, 2)]);
    assert_eq!([1, 9, 10].map(|minutes| denials(&daemon, minutes, &[])), [2, 2, 5]);

    go_to(START + 60);
    assert_eq!(denials(&daemon, 60, &[]), 5);
    go_to(START + 61);
    assert_eq!(denials(&daemon, 60, &[]), 2);
    (62..200).for_each(|it| go_to(START + it));
    assert_eq!((denials(&daemon, 60, &[]), daemon.observer.last_hour().minutes.len()), (0, 61));
}

#[test]
fn the_first_denials_count_though_a_store_sets_the_clock_late() {
    let clock = Arc::new(Minutes(0.into()));
    let observer = observer(&clock);
    clock.0.store(START, Relaxed);
    let daemon = observer.recorder();
    ask(&daemon, "ann", 3);
    assert_eq!(denials(&daemon, 1, &[]), 2);
}

#[test]
fn denials_still_age_after_the_clock_has_stepped_back() {
    let (go_to, [daemon]) = daemons();
    ask(&daemon, "tomorrow", 3);
    go_to(START - 1440);
    assert_eq!(denials(&daemon, 60, &[]), 0);
}

#[test]
fn a_fleet_counts_each_minute_once_though_its_reports_overlap_and_are_late() {
    let (go_to, [other, asked]) = daemons();
    ask(&other, "ann", 1);
    let report = |span| other.observer.report(span).map(|it| (span, it));
    let mut hourly = None;
    for minute in 1..=10 {
        go_to(START + minute);
        ask(&other, "ann", 1);
        // First with the report of the minute before, and then with this minute's.
        for _ in 0..2 {
            let reports: Vec<_> = report(Span::Recent).into_iter().chain(hourly).collect();
            let counts = [1, 5, 60].map(|minutes| denials(&asked, minutes, &reports));
            assert_eq!(counts, [minute.min(2), minute.min(6), minute]);
            hourly = report(Span::Hour);
        }
    }
}
