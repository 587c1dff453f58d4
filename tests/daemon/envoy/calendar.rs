//! Calendar months in Envoy's rules, and looking at a descriptor's usage.

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use jiff::Timestamp;

use super::{Gateway, request};
use crate::support::*;

const RULES: &str = "
- { key: month, rate_limit: { unit: month, requests_per_unit: 5 } }
- { key: user, 5/y }
- key: tokyo
  rate_limit: { strategy: calendar-window, config: { limit: 5, period: month, time_zone: Asia/Tokyo, anchor: 2026-01-15 } }
- key: both
  rate_limits:
  - { strategy: token-bucket, config: { capacity: 3, refillPerSec: 1/day } }
  - { strategy: fixed-window, config: { limit: 9, windowSec: 3650d } }
- { key: free }";

#[tokio::test]
async fn months_and_years_can_follow_the_calendar() {
    for (flags, follows) in [(&["--envoy-calendar-months"][..], true), (&[], false)] {
        let gateway = Gateway::start(RULES, flags);
        // A descriptor, its unit, the length that has without the flag, and how its end on the calendar reads.
        for (descriptor, unit, days, end) in [
            ("month=a", Unit::Month, Some(30), "-01T00:00"),
            ("month=unused x0", Unit::Month, Some(30), "-01T00:00"),
            ("own=a @5,5", Unit::Month, Some(30), "-01T00:00"),
            ("user=a", Unit::Year, Some(365), "-01-01T00:00"),
            ("tokyo=a", Unit::Month, None, "-14T15:00"),
        ] {
            let status = gateway.send(request(descriptor)).await.unwrap().statuses.remove(0);
            assert_eq!(status.current_limit.unwrap().unit(), unit);
            let now =
                gateway.daemon.rpc().allow(ask("", "clock").dry()).await.decided_at_sec as i64;
            let ends = (now + status.duration_until_reset.unwrap().seconds) / 60 * 60;
            match days.filter(|_| !follows) {
                Some(days) => assert_eq!(ends % (days * 86_400), 0, "{descriptor}"),
                None => assert_has(&Timestamp::from_second(ends).unwrap().to_string(), end),
            }
        }
    }
}

#[tokio::test]
async fn a_descriptor_can_be_inspected_and_reset() {
    let gateway = Gateway::start(RULES, &[]);
    let run = |line: &str| gateway.daemon.command(&format!("{line} --domain test"));
    gateway.expect(&[("user=ann x7 | user=bob | both=a x2", "OVER_LIMIT 0/5! 4/5 1/3")]).await;
    assert_has(
        &run("inspect user=ann").out,
        "envoy@test/fixed-window/31536000: 7 of 5 used, 0 left",
    );
    let both = run("inspect both=a").out;
    ["2 of 3 used", "2 of 9 used"].iter().for_each(|part| assert_has(&both, part));
    assert_eq!(run("reset-key user=ann").out, "reset \"user=ann\"\n");
    run("reset-key both=a");
    gateway.expect(&[("user=ann | user=bob | both=a", "OK 4/5 3/5 2/3")]).await;
    for (line, mentions) in [
        ("inspect usr=ann", "did you mean \"user\""),
        ("reset-key free=a", "has no limit"),
        ("inspect ann", "is not KEY=VALUE"),
    ] {
        assert_has(&run(line).err, mentions);
    }
}
