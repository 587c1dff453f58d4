//! Prepaid credit, on every storage that can keep it.

use futures_util::future::join_all;
use tonic::Code;

use crate::support::*;

pub(crate) const PLANS: &str = "
[policies.plan]
strategy = 'calendar-window'
config = { limit = 100, period = 'month' }
credits = true
tiers.pro.config = { limit = 1000 }
priorities = { batch = 0.5 }

[policies.prepaid]
strategy = 'calendar-window'
config = { limit = 0, period = 'year' }
credits = true
";

const OTHER: &str =
    "[policies.other]\nstrategy = 'calendar-window'\nconfig = { limit = 1, period = 'day' }\n";

pub(super) async fn credit_is_spent_last_and_never_expires(store: &Deployment) {
    let durable = store.durable(PLANS);
    let (daemon, key) =
        (durable.start(), |on: &str| ask("plan", "acme").at(unix(&format!("{on}T00:00Z"))));
    let rpc = daemon.rpc();
    let spend = async |request| {
        let it = rpc.allow(request).await;
        (it.reason(), it.used(), it.remaining(), it.credit.unwrap())
    };
    assert_eq!(rpc.credit("plan", "acme", 50, "first").await.unwrap().remaining(), 150);
    assert_eq!(spend(key("2026-01-10").costing(151)).await, (Reason::CostExceedsLimit, 0, 150, 50));
    assert_eq!(
        spend(key("2026-01-10").costing(51).with_priority("batch")).await,
        (Reason::CostExceedsLimit, 0, 50, 50)
    );
    assert_eq!(spend(key("2026-01-10").costing(130)).await, (Reason::Unspecified, 130, 20, 20));
    assert_eq!(spend(key("2026-01-10").costing(21)).await, (Reason::OverLimit, 130, 20, 20));
    let refund = rpc.refund(key("2026-01-11").costing(10), None).await.unwrap();
    assert_eq!((refund.used(), refund.credit()), (120, 30));

    assert_eq!(spend(key("2026-02-01").costing(5)).await, (Reason::Unspecified, 5, 125, 30));
    let late =
        rpc.refund(key("2026-02-02").costing(15), Some(unix("2026-01-10T00:00Z"))).await.unwrap();
    assert_eq!((late.used(), late.credit()), (5, 45));
    rpc.reset("plan", "acme").await.unwrap();
    drop(daemon);

    let daemon = durable.start();
    let (rpc, seen) = (daemon.rpc(), daemon.rpc().get_key(key("2026-02-03")).await);
    assert_eq!(
        (seen.used(), seen.credit(), seen.periods[0].used(), seen.periods[0].credit_used),
        (0, 45, 105, 5)
    );
    assert_eq!(rpc.allow(key("2090-01-01").costing(145)).await.remaining, Some(0));
    assert!(rpc.credit("plan", "acme", 50, "first").await.unwrap().duplicate);
}

pub(super) async fn only_an_overdraft_is_paid_from_a_top_up(store: &Deployment) {
    let durable = store.durable(PLANS);
    let daemon = durable.start();
    let rpc = daemon.rpc();
    let top_up =
        async |policy, key, amount: i64| rpc.credit(policy, key, amount, &amount.to_string()).await;
    top_up("prepaid", "acme", 100).await.unwrap();
    assert_eq!(rpc.charge(ask("prepaid", "acme").costing(150)).await.unwrap().credit, Some(0));
    assert_eq!(top_up("prepaid", "acme", 80).await.unwrap().credit, Some(30));
    assert_refused(top_up("prepaid", "acme", -31).await, Code::FailedPrecondition, "only 30");
    assert_eq!(top_up("prepaid", "acme", -30).await.unwrap().credit, Some(0));

    // What a tier or a boost has covered stays covered when it ends.
    rpc.allow(ask("plan", "acme").in_tier("pro").costing(500)).await;
    assert_eq!(top_up("plan", "acme", 40).await.unwrap().remaining, Some(540));
    assert_eq!(rpc.allow(ask("plan", "acme").costing(10)).await.credit, Some(30));
    assert_has(
        &daemon.logged("admin change: Credit").await,
        "prepaid \"acme\": +100 request_id=\"100\"",
    );
}

pub(super) async fn racing_top_ups_each_count_once(store: &Deployment) {
    let durable = store.durable(PLANS);
    let daemons: Vec<_> =
        (0..if store.url.is_some() { 4 } else { 1 }).map(|_| durable.start()).collect();
    let calls = (0..80).map(async |number: usize| {
        let rpc = daemons[number % daemons.len()].rpc();
        let credit = rpc.credit("prepaid", "acme", 100, &(number / 4).to_string()).await.unwrap();
        (
            u64::from(!credit.duplicate),
            u64::from(rpc.allow(ask("prepaid", "acme").costing(7)).await.allowed()),
        )
    });
    let (granted, allowed) =
        join_all(calls).await.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let seen = daemons[0].rpc().get_key(ask("prepaid", "acme")).await;
    assert_eq!((granted, seen.used(), seen.credit()), (20, 7 * allowed, 2000 - 7 * allowed));

    let rpc = daemons[0].rpc();
    rpc.switch("other", "calendar-window limit=1 period=day").await;
    for (policy, amount, id, code, mentions) in [
        ("prepaid", 100, "", Code::InvalidArgument, "request_id must be given"),
        ("prepaid", 0, "zero", Code::InvalidArgument, "not 0"),
        ("prepaid", i64::MIN, "least", Code::InvalidArgument, "-1e15"),
        ("prepaid", 1_000_000_000_000_000, "most", Code::InvalidArgument, "past 1e15"),
        ("prepaid", -100, "0", Code::InvalidArgument, "first sent with an amount of 100"),
        ("other", 100, "other", Code::FailedPrecondition, "credits = true"),
    ] {
        assert_refused(rpc.credit(policy, "acme", amount, id).await, code, mentions);
    }
    assert_eq!(rpc.get_key(ask("prepaid", "acme")).await.credit, seen.credit);
}

pub(super) async fn no_change_but_an_erasure_loses_credit(store: &Deployment) {
    let durable = store.durable(PLANS);
    let daemon = durable.start();
    let (rpc, scratch) = (daemon.rpc(), Scratch::new());
    rpc.credit("plan", "acme", 50, "first").await.unwrap();
    for line in [
        "use-strategy calendar-window limit=100 period=month --fresh --policy plan",
        "use-strategy calendar-window limit=100 period=day --policy plan",
        "update-policy --key-type ip --policy plan",
        "delete-policy --policy plan",
        "set-override acme period=day --policy plan",
        &format!("apply {}", scratch.write("other.toml", OTHER)),
    ] {
        assert_has(&daemon.command(line).err, "credits");
    }
    daemon.reload("config", false, || durable.rewrite(&PLANS.replace("month", "week"))).await;
    daemon.reload("config", true, || durable.rewrite(OTHER)).await;
    daemon.logged("no config file names the policy plan").await;
    assert_eq!(rpc.get_key(ask("plan", "acme")).await.credit, Some(50));

    let renamed = PLANS.replace("policies.plan]", "policies.new]\nrenamed_from = 'plan'");
    daemon.reload("config", true, || durable.rewrite(&renamed)).await;
    eventually("the old name went", async || rpc.limit("plan", "acme").await.is_none()).await;
    assert!(rpc.credit("new", "acme", 50, "first").await.unwrap().duplicate);
    assert_eq!(
        daemon
            .command("use-strategy calendar-window limit=100 period=month --erase --policy new")
            .err,
        ""
    );
    assert_eq!(rpc.get_key(ask("new", "acme")).await.credit, Some(0));
}

pub(super) async fn a_backup_has_the_books_and_the_ids(store: &Deployment) {
    let (scratch, durable, in_folder) =
        (Scratch::new(), store.durable(PLANS), Deployment::memory().await);
    let (daemon, folder, file) =
        (durable.start(), in_folder.durable(OTHER), scratch.path("backup"));
    let (rpc, key) = (daemon.rpc(), |on: &str| {
        ask("plan", "{a} key that is longer than most").at(unix(&format!("2026-{on}T00:00Z")))
    });
    let name = key("01-01").key;
    rpc.credit("plan", &name, 50, "before").await.unwrap();
    rpc.allow(key("01-10").in_tier("pro").costing(1020)).await;
    rpc.allow(key("02-10").in_tier("pro").id("order")).await;
    let expected = rpc.get_key(key("02-11")).await;
    assert_eq!(daemon.command(&format!("backup {file}")).err, "");
    rpc.credit("plan", &name, 5, "after").await.unwrap();
    assert_has(&Daemon::start(&[]).command(&format!("restore {file}")).err, "need --state-dir");

    // Through a folder, which is killed, and back to where it came from.
    assert_eq!(folder.start().command(&format!("restore {file}")).err, "");
    let folder = folder.start();
    assert_eq!(folder.command(&format!("backup {file}")).err, "");
    assert_eq!(daemon.command(&format!("restore {file} --replace")).err, "");
    for rpc in [folder.rpc(), rpc] {
        assert_eq!(rpc.get_key(key("02-11")).await, expected);
        assert!(rpc.allow(key("02-10").id("order")).await.duplicate);
        assert!(rpc.credit("plan", &name, 50, "before").await.unwrap().duplicate);
        assert_eq!(rpc.credit("plan", &name, 5, "after").await.unwrap().credit, Some(35));
    }
}
