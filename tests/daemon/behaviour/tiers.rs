use tonic::Code;

use crate::support::*;

const PLANS: &str = r#"
[policies.month]
strategy = "calendar-window"
config = { limit = 5, period = "month" }
tiers.basic.config = { limit = 200 }
tiers.pro.config = { limit = 1000 }
tiers.small.config = { limit = 100 }

[policies.bucket]
strategy = "token-bucket"
config = { capacity = 5, refillPerSec = "60/min" }
tiers.basic.config = { capacity = 200 }
tiers.pro.config = { capacity = 1000, refill_per_sec = "600/min" }
tiers.small.config = { capacity = 100 }
"#;

pub(super) async fn usage_follows_a_key_between_tiers(store: &Deployment) {
    let fleet = store.fleet(PLANS);
    for policy in ["month", "bucket"] {
        let under = |tier| ask(policy, "acme").at(1000.0).in_tier(tier);
        let spent = fleet.next().allow(under("basic").costing(150)).await;
        assert_eq!((spent.remaining(), &*spent.tier), (50, "basic"));
        assert_eq!(fleet.next().left(under("pro")).await, 850);
        let small = fleet.next().get_key(under("small")).await;
        assert_eq!((small.remaining(), small.used(), &*small.source), (0, 150, "tier"));
        assert!(!fleet.next().allow(under("small")).await.allowed());

        let charged = fleet.next().charge(under("pro").costing(10)).await.unwrap();
        let refunded = fleet.next().refund(under("basic").costing(60), None).await.unwrap();
        assert_eq!((charged.remaining(), &*charged.tier), (840, "pro"));
        assert_eq!((refunded.remaining(), &*refunded.tier), (100, "basic"));
        let streamed = fleet.next().stream(vec![under("pro"), under("gold"), under("")]).await;
        let seen: Vec<_> = streamed.iter().map(|it| (it.limit, &*it.tier)).collect();
        assert_eq!(seen, [(1000, "pro"), (5, ""), (5, "")]);
        let unknown = format!("unknown_tier_requests_total{{policy=\"{policy}\"}}");
        assert_eq!(fleet.metric(&unknown).await, 1.0);

        for (other, field) in
            [(under("basic"), "tier"), (under("pro").with("timeZone", "UTC"), "options")]
        {
            let batch = fleet.next().batch(&[under("pro"), other], true).await;
            assert_has(&batch.responses[0].message, &format!("{field} must be the same"));
        }
        let spelled = ["timeZone", "time_zone"].map(|name| under("pro").with(name, "UTC"));
        let batch =
            fleet.next().batch(&[&spelled[..], &[ask(policy, "other")]].concat(), true).await;
        assert_eq!((batch.responses[1].remaining(), &*batch.responses[1].tier), (897, "pro"));
    }
    assert!(!fleet.daemons[0].get("/metrics").await.contains("gold"));

    let rpc = fleet.next();
    rpc.set_override("month", "acme", " limit=7000 period=month").await.unwrap();
    let overridden = rpc.allow(ask("month", "acme").at(1000.0).in_tier("pro")).await;
    assert_eq!((overridden.remaining(), &*overridden.tier), (7000 - 104, ""));
}

pub(super) async fn tiers_follow_their_policy(store: &Deployment) {
    let fleet = store.fleet(PLANS);
    let (rpc, pro) = (fleet.next(), || ask("api", "acme").at(0.0).in_tier("pro"));
    assert_refused(rpc.set_tier("api", "pro capacity=50").await, Code::NotFound, "unknown policy");
    rpc.switch("api", "token-bucket capacity=5 refillPerSec=1").await;
    rpc.set_tier("api", "pro capacity=50").await.unwrap();
    rpc.change_numbers("api", "token-bucket capacity=5 refillPerSec=10").await;
    let has = async |rpc: &Rpc, limit: u64, window: f64| {
        let answer = rpc.stub().allow(pro().costing(0)).await;
        answer.is_ok_and(|it| (it.get_ref().limit, it.get_ref().window_sec) == (limit, window))
    };
    fleet.all("the tier has the new rate", async |rpc| has(rpc, 50, 5.0).await).await;

    let window = "fixed-window limit=5 windowSec=60";
    assert_refused(
        rpc.try_switch("api", window, false).await,
        Code::FailedPrecondition,
        "tier pro",
    );
    assert!(has(rpc, 50, 5.0).await);
    rpc.delete_tier("api", "pro").await.unwrap();
    assert_refused(rpc.delete_tier("api", "pro").await, Code::NotFound, "unknown tier");
    rpc.switch("api", window).await;
    for (policy, tier, mentions) in [
        ("api", "pro limit=9 windowSec=1", "windowSec must be the same as the policy's"),
        ("month", "pro period=year", "period must be the same as the policy's"),
        ("api", "pro capacity=9", "not a config name"),
        ("api", "pro limit=-1", "limit must"),
        ("api", " limit=9", "tier must not be empty"),
        ("api", "pro! limit=9", "tier must be up to 128"),
    ] {
        assert_refused(rpc.set_tier(policy, tier).await, Code::InvalidArgument, mentions);
    }
    assert_refused(
        rpc.stub().allow(pro().in_tier("a b")).await,
        Code::InvalidArgument,
        "tier must",
    );

    for number in 0..100 {
        rpc.set_tier("api", &format!("t{number:02} window_sec=60 limit={number}")).await.unwrap();
    }
    assert_refused(rpc.set_tier("api", "pro").await, Code::ResourceExhausted, "at most 100 tiers");
    rpc.set_tier("api", "t99 limit=1").await.unwrap();
    let tiers = rpc.update("api", None, None).await.unwrap().tiers;
    let (name, config) = rule("t07 limit=7 windowSec=60");
    assert_eq!((tiers.len(), &tiers[7]), (100, &pb::Tier { name, config, options: [].into() }));
    rpc.delete("api").await.unwrap();
    rpc.switch("api", window).await;
    assert_eq!(rpc.update("api", None, None).await.unwrap().tiers, []);
}

pub(super) async fn a_file_changes_a_policy_with_its_tiers(store: &Deployment) {
    let fleet = store.fleet(PLANS);
    let (daemon, rpc) = (&fleet.daemons[0], fleet.next());
    let limits = async |rpc: &Rpc| {
        let tiers =
            ["", "basic", "pro", "small", "own"].map(|it| ask("bucket", "acme").in_tier(it).dry());
        rpc.batch(&tiers, false).await.responses.iter().map(|it| it.limit).collect::<Vec<_>>()
    };
    let rewrite = async |file: &str, loads| {
        daemon.reload("config", loads, || _ = fleet.scratch.write("limits.toml", file)).await;
    };
    rpc.set_tier("bucket", "own capacity=77").await.unwrap();
    rpc.set_tier("bucket", "basic capacity=201").await.unwrap();
    let fewer =
        PLANS.replace("tiers.small.config = { capacity = 100 }", "").replace("= 1000", "= 999");
    rewrite(&fewer, true).await;
    fleet
        .all("only what changed was set", async |rpc| limits(rpc).await == [5, 201, 999, 5, 77])
        .await;

    let window = "[policies.bucket]\nstrategy = 'fixed-window'\nconfig = { limit = 6, windowSec = '1m' }\n\
                  tiers.pro.config = { limit = 60 }";
    rewrite(window, false).await;
    assert_has(&daemon.log(), "the tier own of bucket would no longer fit");
    rpc.delete_tier("bucket", "own").await.unwrap();
    daemon.reload("config", true, || daemon.process.signal("HUP")).await;
    fleet.all("both changed", async |rpc| limits(rpc).await == [6, 6, 60, 6, 6]).await;
}
