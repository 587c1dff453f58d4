use crate::support::*;

const FILE: &str = r#"
[policies.address]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
key_type = "ip"
block = ["198.51.100.0/24"]
exempt = ["203.0.113.1"]

[policies.user]
strategy = "sliding-window-log"
config = { limit = 4, windowSec = "1h" }
tiers.pro.config = { limit = 6 }
overrides.exporter = { strategy = "concurrency", config = { limit = 1, leaseSec = 60 } }

[policies.trial]
strategy = "fixed-window"
config = { limit = 1, windowSec = "3650d" }
shadow = true

[checks.api]
deny_status = 403
limits = [
  { policy = "address", key = "{ip}" },
  { policy = "user", key = "{header.X-User}", tier = "{header.x-plan}", cost = 2, when_missing = "skip" },
  { policy = "trial", key = "everyone" },
]
"#;

pub(super) async fn a_check_decides_its_limits_together(store: &Deployment) {
    let fleet = store.fleet_with(FILE, &HTTP);
    let mut daemons = fleet.daemons.iter().cycle();
    let mut check = async |from: &str, more: &str| {
        daemons.next().unwrap().check("api", format!("x-forwarded-for: {from}\n{more}")).await
    };
    let first = check("2001:db8::1", "x-user: ann").await;
    assert_eq!((first.status, first.text(), first.header("x-ratelimit-remaining")), (200, "", "2"));
    assert_eq!(
        first.header("ratelimit-policy"),
        r#""address";q=10;w=315360000, "user";q=4;w=3600"#
    );
    assert_eq!(check("2001:db8::2", "x-user: ann").await.status, 200);
    let denied = check("2001:db8::3", "x-user: ann\nx-plan: no such plan!").await;
    assert_eq!((denied.status, denied.header("x-limiterd-refusal")), (403, ""));
    assert!((3500..=3600).contains(&denied.header("retry-after").parse().unwrap()));
    assert_eq!(check("2001:db8::4", "x-user: ann\nx-plan: pro\nx-plan: pro").await.status, 403);
    assert_eq!(check("2001:db8::5", "x-user: ann\nx-plan: pro").await.status, 200);
    assert_eq!(check("2001:db8::6", "").await.header("x-ratelimit-remaining"), "6");

    assert_eq!(check("198.51.100.7", "x-user: bob").await.status, 403);
    let exempt = check("203.0.113.1", "").await;
    assert_eq!((exempt.status, exempt.header("ratelimit")), (200, ""));
    for (from, more, reason) in [
        ("unknown", "x-user: bob", "invalid_key"),
        ("2001:db8::7", "x-user: bob\nx-user: bob", "repeated_header"),
        ("2001:db8::8", "x-user: exporter", "concurrency"),
    ] {
        let refused = check(from, more).await;
        assert_eq!((refused.status, refused.header("x-limiterd-refusal")), (403, reason));
        let series = format!("check_refusals_total{{check=\"api\",reason=\"{reason}\"}}");
        assert_eq!(fleet.metric(&series).await, 1.0);
    }
    for (policy, key, used) in
        [("address", "2001:db8::", 4), ("user", "bob", 0), ("user", "exporter", 0)]
    {
        assert_eq!(fleet.next().get_key(ask(policy, key)).await.used, Some(used), "{key}");
    }
}
