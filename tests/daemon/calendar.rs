//! `calendar-window` against a calendar that is written out here, and shares nothing with jiff.

use limiterd::strategy::CalendarWindow;
use limiterd::{Limiter, Micros, Options, Policy, Request};

use crate::embedded::limiter;
use crate::support::unix;

const DAY: i64 = 86_400;

fn days_in(year: i64, month: i64) -> i64 {
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    [31, 28 + i64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize - 1]
}

/// Days since 1970.
fn day_number(year: i64, month: i64, day: i64) -> i64 {
    let years: i64 = (1970..year).map(|year| 337 + days_in(year, 2)).sum();
    years + (1..month).map(|month| days_in(year, month)).sum::<i64>() + day - 1
}

/// Midnight of the first Sunday from this day on. 1970 began on a Thursday.
fn sunday(year: i64, month: i64, from: i64) -> i64 {
    (day_number(year, month, from)..).find(|day| day % 7 == 3).unwrap() * DAY
}

/// A zone as its law has stood since 2008.
struct Zone {
    name: &'static str,
    winter: i64,
    /// What summer time adds, and when it starts and ends.
    summer: Option<(i64, [Change; 2])>,
}

/// A month, the first day that its Sunday can be, and a winter time.
type Change = (i64, i64, i64);

const ZONES: [Zone; 5] = [
    Zone { name: "UTC", winter: 0, summer: None },
    Zone { name: "Asia/Kolkata", winter: 19_800, summer: None },
    Zone {
        name: "America/New_York",
        winter: -18_000,
        summer: Some((3600, [(3, 8, 7200), (11, 1, 3600)])),
    },
    Zone {
        name: "Europe/Berlin",
        winter: 3600,
        summer: Some((3600, [(3, 25, 7200), (10, 25, 7200)])),
    },
    Zone {
        name: "Australia/Lord_Howe",
        winter: 37_800,
        summer: Some((1800, [(10, 1, 7200), (4, 1, 5400)])),
    },
];

impl Zone {
    /// When its clocks change in `year`, in Unix time.
    fn changes(&self, year: i64) -> Option<[i64; 2]> {
        Some(
            self.summer?
                .1
                .map(|(month, from, time)| sunday(year, month, from) + time - self.winter),
        )
    }

    fn offset(&self, time: i64) -> i64 {
        // No clocks change near New Year, so the year need not be exact.
        let Some([start, end]) = self.changes(1970 + time / 31_556_952) else { return self.winter };
        let is_summer =
            if start < end { (start..end).contains(&time) } else { !(end..start).contains(&time) };
        self.winter + if is_summer { self.summer.unwrap().0 } else { 0 }
    }

    /// By the clocks from before any change, unless only those from after it show this time.
    fn instant(&self, local: i64) -> i64 {
        let [before, after] = [-DAY, DAY].map(|shift| self.offset(local + shift));
        let shows = |offset| self.offset(local - offset) == offset;
        local - if !shows(before) && shows(after) { after } else { before }
    }
}

#[test]
fn periods_agree_with_an_independent_calendar() {
    let (mut random, limiter) =
        (fastrand::Rng::with_seed(15), Limiter::with_options(Options::default()));
    let periods = [("day", 1, 0), ("week", 7, 0), ("month", 0, 1), ("year", 0, 12)];
    for (period, ..) in periods {
        limiter.set_policy(period, Policy::new(CalendarWindow::new(1, period).unwrap())).unwrap();
    }
    for _ in 0..5000 {
        let (zone, (period, days, months)) =
            (random.choice(&ZONES).unwrap(), random.choice(periods).unwrap());
        let (year, month) = (random.i64(1990..2110), random.i64(1..=12));
        let day = random.i64(1..45).min(days_in(year, month));
        let minutes = random.choice([0, 60, 90, 105, 120, 135, 150, 180, 1439]).unwrap();
        let start = |number: i64| {
            let later = year * 12 + month - 1 + number * months;
            let (year, month) = (later / 12, later % 12 + 1);
            let date = day_number(year, month, day.min(days_in(year, month))) + number * days;
            zone.instant(date * DAY + minutes * 60)
        };
        let then = random.i64(2010..2095);
        let near = match zone.changes(then) {
            Some(changes) if random.bool() => {
                random.choice(changes).unwrap() + random.i64(-DAY..DAY)
            }
            _ => day_number(then, 1, 1) * DAY + random.i64(0..365 * DAY),
        };
        let guess = (near - day_number(year, month, day) * DAY) / (days * DAY + months * 2_629_746);
        let number = (guess - 3..).find(|number| start(number + 1) > near).unwrap();
        let (first, end) = (start(number), start(number + 1));
        assert!(first <= near);

        let anchor = format!("{year}-{month:02}-{day:02}T{:02}:{:02}", minutes / 60, minutes % 60);
        let (options, micros) = ([("timeZone", zone.name), ("anchor", &anchor)], |secs: i64| {
            Micros::from_secs(secs as u64)
        });
        for at in [micros(first), micros(near), micros(end) - Micros::new(1)] {
            let request = Request::new("key").policy(period).options(&options).at(at).dry_run();
            let answer = limiter.decide(request).unwrap();
            let expected = (micros(end), micros(end - first));
            assert_eq!(
                (at + answer.reset_after, answer.window),
                expected,
                "{period} {options:?} at {at:?}"
            );
        }
    }
}

#[test]
fn a_clock_that_steps_back_moves_no_boundary_and_frees_no_quota() {
    let (limiter, clock) = limiter(CalendarWindow::new(2, "month").unwrap(), |_| {});
    let at = |time| {
        clock.set(unix(time));
        let answer = limiter.allow("key", None).unwrap();
        (answer.allowed, (answer.decided_at + answer.reset_after).as_secs_f64())
    };
    assert_eq!(at("2036-03-10T12:00Z"), (true, unix("2036-04-01T00:00Z")));
    assert_eq!(at("2036-03-10T11:00Z"), (true, unix("2036-04-01T00:00Z")));
    assert_eq!(at("2026-05-10T00:00Z"), (false, unix("2026-06-01T00:00Z")));
    assert_eq!(at("2026-06-01T00:00Z"), (true, unix("2026-07-01T00:00Z")));
}
