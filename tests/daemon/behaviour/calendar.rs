use tonic::Code;

use crate::support::*;

/// A config, a time, when its period ends, and how many hours that has in all.
const PERIODS: &[(&str, &str, &str, f64)] = &[
    ("period=month timeZone=Asia/Tokyo", "2026-03-31T16:00Z", "2026-04-30T15:00Z", 30.0 * 24.0),
    ("period=month anchor=2026-01-31", "2026-02-10T00:00Z", "2026-02-28T00:00Z", 28.0 * 24.0),
    ("period=month anchor=2026-01-31", "2026-02-28T00:00Z", "2026-03-31T00:00Z", 31.0 * 24.0),
    ("period=day timeZone=America/New_York", "2026-03-08T12:00Z", "2026-03-09T04:00Z", 23.0),
    // 02:30 is skipped on 8 March, and 01:30 comes twice on 1 November.
    (
        "period=day timeZone=America/New_York anchor=2026-01-01T02:30",
        "2026-03-08T07:29Z",
        "2026-03-08T07:30Z",
        24.0,
    ),
    (
        "period=day time_zone=america/new_york anchor=2026-01-01T01:30",
        "2026-11-01T06:00Z",
        "2026-11-02T06:30Z",
        25.0,
    ),
    // Samoa had no 30 December 2011.
    ("period=day timeZone=Pacific/Apia", "2011-12-30T10:00Z", "2011-12-31T10:00Z", 24.0),
    ("period=week", "2026-12-27T12:00Z", "2026-12-28T00:00Z", 7.0 * 24.0),
    ("period=Week", "1970-01-01T00:00Z", "1970-01-05T00:00Z", 7.0 * 24.0),
    ("period=year anchor=2024-02-29", "2027-03-01T00:00Z", "2028-02-29T00:00Z", 366.0 * 24.0),
    ("period=month anchor=9999-12-31T23:00", "2026-02-01T00:00Z", "2026-02-28T23:00Z", 28.0 * 24.0),
];

pub(super) async fn periods_end_by_the_calendar(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    for (config, at, end, hours) in PERIODS {
        rpc.switch("", &format!("calendar-window limit=1 {config}")).await;
        let (key, at, end) = (|at| ask("", "key").at(at), unix(at), unix(end));
        let first = rpc.allow(key(at)).await;
        assert_eq!(
            (first.reset_after_sec, first.window_sec),
            (end - at, hours * 3600.0),
            "{config}"
        );
        assert_eq!(rpc.allow(key(end - 1e-6)).await.retry_after_sec, Some(1e-6), "{config}");
        assert!(rpc.allow(key(end)).await.allowed(), "{config}");
    }
}

pub(super) async fn a_running_period_keeps_its_end(store: &Deployment) {
    let fleet = store.fleet("[policies.default]\nstrategy = 'calendar-window'\nconfig = { limit = 10, period = 'month', anchor = 2026-01-05 }");
    let on = |day: &str| ask("", "acme").at(unix(&format!("2026-{day}T00:00Z")));
    let ends = async |request: AllowRequest| {
        let answer = fleet.next().allow(request).await;
        let days =
            (answer.decided_at_sec + answer.reset_after_sec - unix("2026-02-01T00:00Z")) / 86_400.0;
        (answer.remaining(), days + 1.0)
    };
    // Each pair is what is left, and the day of February on which the period ends.
    assert_eq!(ends(on("01-25").with("anchor", "2025-06-20")).await, (9, 20.0));
    assert_eq!(ends(on("02-11").with("anchor", "2025-06-10")).await, (8, 20.0));
    assert_eq!(ends(on("02-12").with("time_zone", "Asia/Tokyo")).await, (7, 20.0));
    assert_eq!(ends(on("02-20").with("anchor", "2025-06-23")).await, (9, 23.0));

    let late = fleet.next().refund(on("02-21"), Some(unix("2026-01-22T00:00Z"))).await.unwrap();
    assert_eq!(late.remaining, Some(9));
    let rpc = fleet.next();
    rpc.change_numbers("", "calendar-window limit=20 period=month timeZone=Europe/Paris").await;
    let seen = rpc.get_key(on("02-22")).await;
    assert_eq!((seen.used(), seen.remaining(), seen.reset_after_sec), (1, 19, 86_400.0));
    let yearly = rpc.try_switch("", "calendar-window limit=20 period=year", true).await;
    assert_refused(yearly, Code::FailedPrecondition, "cannot carry over");
}

pub(super) async fn bad_calendars_are_refused(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    for (config, mentions) in [
        (
            "",
            "period is missing; calendar-window takes limit and period, and optionally keepPeriods",
        ),
        ("period=hour", "period must be day, week, month or year, got \"hour\""),
        ("period=30", "period must be text"),
        ("period=day timezone=UTC", "did you mean \"timeZone\""),
        ("period=day timeZone=Etc/Unknown", "timeZone must be an IANA name"),
        ("period=day timeZone=../../etc/passwd", "timeZone must be an IANA name"),
        ("period=day anchor=2026-02-30", "anchor must be a date"),
        ("period=day anchor=2026-01-31T09:00+02:00", "with no zone"),
        ("period=day anchor=2026-01-31T09:00:00.5", "whole seconds"),
    ] {
        let refused = rpc.try_switch("", &format!("calendar-window limit=1 {config}"), false).await;
        assert_refused(refused, Code::InvalidArgument, mentions);
    }
    // A request's options mean the same under any strategy, so a switch breaks no caller.
    for rule in [HUNDREDS[3], "calendar-window limit=100 period=day"] {
        rpc.switch("", rule).await;
        let key = || ask("", "key");
        let many = (0..17).fold(key(), |request, name| request.with(&name.to_string(), ""));
        for (request, mentions) in [
            (key().with("period", "day"), "may be only timeZone and anchor, got \"period\""),
            (key().with("timeZone", "Mars"), "timeZone must be an IANA name"),
            (key().with("timeZone", "UTC").with("time_zone", "UTC"), "timeZone twice"),
            (key().with("anchor", &"9".repeat(257)), "at most 256 bytes"),
            (many, "options must be at most 16"),
        ] {
            assert_refused(rpc.stub().allow(request).await, Code::InvalidArgument, mentions);
        }
        let good = key().with("timeZone", "Asia/Tokyo").with("anchor", "2026-01-31");
        assert_eq!(rpc.allow(good).await.remaining, Some(99));
    }
}
