//! Past periods, and the tier that a key remembers.

use tonic::Code;

use crate::support::*;

const MONTHLY: &str = "
[policies.default]
strategy = 'calendar-window'
config = { limit = 100, period = 'month' }
tiers.pro.config = { limit = 1000 }

[policies.long]
strategy = 'calendar-window'
config = { limit = 100, period = 'month', keepPeriods = 3 }

[policies.bucket]
strategy = 'token-bucket'
config = { capacity = 10, refillPerSec = 0.000001 }
tiers.pro.config = { capacity = 100 }
";

/// Midnight in Tokyo, on a day of 2026.
fn day(day: &str) -> f64 {
    unix(&format!("2026-{day}T00:00+09:00"))
}

/// A customer in Tokyo, whose billing day is the 15th.
fn acme(policy: &str, on: &str) -> AllowRequest {
    ask(policy, "acme").with("timeZone", "Asia/Tokyo").with("anchor", "2025-01-15").at(day(on))
}

async fn periods(rpc: &Rpc, request: AllowRequest) -> Vec<(f64, f64, u64)> {
    let periods = rpc.get_key(request).await.periods.into_iter();
    periods.map(|it| (it.starts_at_sec, it.ends_at_sec, it.used())).collect()
}

pub(super) async fn last_month_outlasts_the_rollover(store: &Deployment) {
    let fleet = store.fleet(MONTHLY);
    let command = |line: &str, on| {
        fleet.daemons[0].command(&format!("{line} --policy default --now {}", day(on)))
    };
    let charged = fleet.next().charge(acme("", "03-10").in_tier("pro").costing(420)).await.unwrap();
    fleet.next().allow(acme("", "03-15").costing(7)).await;
    assert_eq!(periods(fleet.next(), acme("", "03-20")).await, [(day("02-15"), day("03-15"), 420)]);
    assert_has(&command("keys --csv", "03-14").out, "\"acme\",\"default\",420,1000,580,86400");
    assert_has(&command("keys --csv", "03-20").out, "\"acme\",\"default\",7,100,93,");

    let refund = fleet
        .next()
        .refund(acme("", "03-21").costing(20), Some(charged.decided_at_sec))
        .await
        .unwrap();
    assert_eq!((refund.used(), refund.limit), (7, 100));
    fleet.next().reset("", "acme").await.unwrap();
    let expected = format!(
        "key,policy,tier,used,credit_used,starts_at,ends_at,starts_at_sec,ends_at_sec\n\
         \"acme\",\"default\",\"pro\",400,0,\"2026-02-14T15:00:00Z\",\"2026-03-14T15:00:00Z\",{},{}\n",
        day("02-15"),
        day("03-15")
    );
    assert_eq!(command("keys --previous --csv", "04-14").out, expected);
    assert_eq!(command("keys --csv", "04-14").out.lines().count(), 1, "it has no usage now");
    assert_eq!(
        command("keys --previous --csv", "04-15").out.lines().count(),
        1,
        "it would be billed twice"
    );
    assert_has(
        &command("inspect acme", "04-14").out,
        "\n  2026-02-14T15:00:00Z to 2026-03-14T15:00:00Z: 400 used, tier pro\n",
    );

    for (line, on) in [("keys", "02-14"), ("inspect acme", "02-14"), ("keys --previous", "03-14")] {
        assert_has(&command(line, on).err, "no longer kept");
    }
    assert_has(
        &fleet.daemons[0].command("keys --previous --policy bucket").err,
        "needs a calendar-window",
    );
}

pub(super) async fn idle_periods_follow_the_keys_own_calendar(store: &Deployment) {
    let fleet = store.fleet(MONTHLY);
    let (rpc, plain) = (fleet.next(), |on| ask("long", "acme").at(day(on)));
    rpc.allow(acme("long", "01-20").costing(5)).await;
    let [january, february, march] =
        [("01-15", "02-15", 5), ("02-15", "03-15", 0), ("03-15", "04-15", 0)]
            .map(|(from, to, used)| (day(from), day(to), used));
    assert_eq!(periods(rpc, plain("04-20")).await, [march, february, january]);
    assert_eq!(periods(rpc, plain("05-15")).await, []);

    fleet.next().allow(acme("long", "04-20").costing(9)).await;
    assert_eq!(periods(rpc, plain("04-20")).await, [march, february, january]);
    for (on, used) in [("01-15", 5), ("03-01", 0), ("04-15", 9)] {
        assert_eq!(rpc.get_key(plain(on)).await.used(), used, "{on}");
    }
    // A period that has been dropped does not come back as an idle one.
    fleet.next().allow(acme("long", "05-15")).await;
    rpc.change_numbers("long", "calendar-window limit=100 period=month keepPeriods=36").await;
    assert_eq!(periods(rpc, plain("05-15")).await, [(day("04-15"), day("05-15"), 9)]);
    assert_refused(rpc.try_get_key(plain("01-20")).await, Code::InvalidArgument, "no longer kept");
    let refused =
        rpc.try_switch("long", "calendar-window limit=1 period=month keepPeriods=37", true).await;
    assert_refused(refused, Code::InvalidArgument, "from 0 to 36");
}

pub(super) async fn a_key_remembers_its_tier(store: &Deployment) {
    let fleet = store.fleet(MONTHLY);
    for (policy, own, pro) in [("default", 100, 1000), ("bucket", 10, 100)] {
        let (key, rpc) = (|| ask(policy, "acme").at(day("01-01")), fleet.next());
        let seen = async |request| {
            let seen = rpc.get_key(request).await;
            (seen.limit, seen.remaining(), seen.tier)
        };
        fleet.next().allow(key().in_tier("pro").costing(pro / 2)).await;
        // None of these is counted.
        fleet.next().batch(&[key(), key().costing(0), key().in_tier("other").dry()], false).await;
        assert_eq!(seen(key()).await, (pro, pro / 2, "pro".into()));
        assert_eq!(seen(key().in_tier("free")).await, (own, 0, String::new()));
        let listed = fleet.daemons[0]
            .command(&format!("keys --json --policy {policy} --now {}", day("01-01")))
            .out;
        assert_eq!(listed.lines().count(), 1);
        assert_has(&listed, &format!("\"limit\":{pro},"));
        assert_has(&listed, "\"tier\":\"pro\"");

        fleet.next().charge(key()).await.unwrap();
        assert_eq!(seen(key()).await, (own, 0, String::new()));
    }
}
