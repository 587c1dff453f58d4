use tonic::Code;

use crate::support::*;

const POLICIES: &str = r#"
block = ["198.51.100.0/24", "mallory"]
exempt = ["10.0.0.0/8", "10.1.2.3"]

[policies.net]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
key_type = "ip"
block = ["10.1.0.0/16", "2001:db8::/32"]
exempt = ["198.51.100.0/24", "2001:DB8::7"]

[policies.user]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
exempt = ["admin"]

[policies.edge]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
key_type = "ip"

[policies.trial]
strategy = "concurrency"
config = { limit = 1, leaseSec = 60 }
shadow = true
"#;

fn summary(answer: &AllowResponse) -> String {
    let is_exempt = answer.exempt && answer.allowed();
    let reason = if is_exempt { "Exempt".into() } else { format!("{:?}", answer.reason()) };
    format!(
        "{} {} {}",
        if answer.allowed() { "y" } else { "n" },
        reason.replace("Unspecified", "-"),
        answer.remaining()
    )
}

pub(super) async fn the_narrowest_entry_decides(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let cases = [
        ("net", "10.2.0.1", "y Exempt 10"),
        ("net", "[::ffff:10.1.0.1]:80", "n Blocked 0"),
        ("net", "10.1.2.3", "y Exempt 10"),
        ("net", "198.51.100.1", "y Exempt 10"),
        ("edge", "10.1.0.1", "y Exempt 10"),
        ("edge", "198.51.100.1", "n Blocked 0"),
        ("net", "192.0.2.1", "y - 10"),
        // These two are in one group.
        ("net", "2001:db8::7", "y Exempt 10"),
        ("net", "2001:db8::8", "n Blocked 0"),
        ("user", "mallory", "n Blocked 0"),
        ("user", "admin", "y Exempt 10"),
        ("user", "10.1.2.3", "y - 10"),
        ("user", "198.51.100.0/24", "y - 10"),
        ("trial", "mallory", "y Blocked 0"),
    ];
    let requests = cases.map(|(policy, key, _)| ask(policy, key).costing(0));
    let streamed = fleet.next().stream(requests.to_vec()).await;
    for (((_, key, expected), request), streamed) in cases.iter().zip(requests).zip(streamed) {
        assert_eq!(
            [summary(&fleet.next().allow(request).await), summary(&streamed)],
            [*expected; 2],
            "{key}"
        );
    }

    // No verdict changes usage. Only a blocked key's charge does.
    let rpc = fleet.next();
    for (key, access, has_headers) in
        [("admin", pb::Access::Exempt, false), ("mallory", pb::Access::Block, true)]
    {
        let answer =
            rpc.allow(AllowRequest { with_headers: true, ..ask("user", key).costing(99) }).await;
        assert_eq!(
            (answer.exempt, answer.retry_after_sec, !answer.headers.is_empty()),
            (!has_headers, None, has_headers)
        );
        assert_eq!(rpc.charge(ask("user", key)).await.unwrap().access(), access);
        let view = rpc.get_key(ask("user", key)).await;
        let used = u64::from(access == pb::Access::Block);
        assert_eq!((view.used, view.access.unwrap().access()), (Some(used), access));
    }
    let entry = rpc.get_key(ask("net", "10.2.0.1")).await.access.unwrap();
    assert_eq!((&*entry.policy, &*entry.key), ("*", "10.0.0.0/8"));
    let request = pb::InspectKeyRequest { key: "mallory".into(), ..Default::default() };
    assert_eq!(rpc.stub().inspect_key(request).await.unwrap().get_ref().keys.len(), 2);
    for (keys, expected) in [
        ("user:admin user:ann user:mallory", "n BatchDenied 10, n BatchDenied 10, n Blocked 0"),
        ("user:admin user:ann trial:mallory", "y Exempt 10, y - 9, y Blocked 0"),
        ("user:admin", "y Exempt 10"),
    ] {
        let items: Vec<_> = keys
            .split(' ')
            .filter_map(|it| it.split_once(':'))
            .map(|(policy, key)| ask(policy, key))
            .collect();
        let answers: Vec<_> =
            fleet.next().batch(&items, true).await.responses.iter().map(summary).collect();
        assert_eq!(answers.join(", "), expected);
    }
    assert_eq!(fleet.metric("exempt_decisions_total{policy=\"net\"}").await, 8.0);
    assert_eq!(
        fleet.metric("decisions_total{policy=\"net\",allowed=\"false\",reason=\"blocked\"}").await,
        4.0
    );

    // Work that has begun can be finished.
    let lease = rpc.allow(ask("trial", "ann")).await.lease_id;
    rpc.set_access("block trial ann", None).await.unwrap();
    assert!(rpc.release(ask("trial", "ann"), &lease).await.unwrap());

    for (entry, ttl, mentions) in [
        ("block net 10.0.0.0/33", None, "must be an IP address or a range"),
        ("block net ann", None, "must be an IP address or a range"),
        ("block * 2001:db8::/129", None, "must be an IP address or a range"),
        ("block user 10.0.0.0/8", None, "only if the policy's key_type is ip"),
        ("unspecified user ann", None, "ACCESS_BLOCK or ACCESS_EXEMPT"),
        ("block user ann", Some(0.0), "ttl_sec must be"),
        ("block user ann", Some(f64::NAN), "ttl_sec must be"),
    ] {
        assert_refused(rpc.set_access(entry, ttl).await, Code::InvalidArgument, mentions);
    }
    assert_refused(rpc.set_access("block nope ann", None).await, Code::NotFound, "unknown policy");
    assert_refused(rpc.delete_access("user", "mallory").await, Code::NotFound, "no access entry");
    fleet
        .all("nothing more is listed", async |rpc| rpc.access_entries("trial").await.len() == 1)
        .await;
    assert_eq!(fleet.daemons[0].metric("access_entries").await, 10.0);

    // A load leaves an admin's entries alone, and a deleted policy takes its own along.
    assert_eq!(rpc.set_access("block net 192.0.2.77/24", None).await.unwrap(), "192.0.2.0/24");
    rpc.delete_access("net", "[2001:db8:0::7]").await.unwrap();
    let next = POLICIES.replace("\"10.1.0.0/16\"", "\"10.9.0.0/16\"").replace(", \"mallory\"", "");
    fleet.daemons[0].reload("config", true, || _ = fleet.scratch.write("limits.toml", next)).await;
    let keys = async |rpc: &Rpc, policy| {
        rpc.access_entries(policy).await.into_iter().map(|it| it.key).collect::<Vec<_>>().join(" ")
    };
    fleet
        .all("it has the new lists", async |rpc| {
            keys(rpc, "net").await == "10.9.0.0/16 192.0.2.0/24 198.51.100.0/24 2001:db8::/32"
        })
        .await;
    assert_eq!(keys(rpc, "*").await, "10.0.0.0/8 10.1.2.3 198.51.100.0/24");
    rpc.delete("user").await.unwrap();
    rpc.switch("user", HUNDREDS[0]).await;
    assert_eq!(keys(rpc, "user").await, "");
}

pub(super) async fn a_block_outlives_a_restart_and_ends_on_time(store: &Deployment) {
    let scratch = Scratch::new();
    let (file, folder) = (scratch.write("limits.toml", POLICIES), scratch.path("state"));
    let flags = ["--config", &file, "--state-dir", &folder];
    let start = || store.daemon(&flags[..if store.url.is_some() { 2 } else { 4 }]);
    let (first, others) =
        (start(), store.url.iter().flat_map(|_| [start(), start()]).collect::<Vec<_>>());

    first.rpc().set_access("block net 203.0.113.0/24", Some(3600.0)).await.unwrap();
    let end =
        first.rpc().access_entries("net").await.into_iter().find_map(|it| it.ends_at_sec).unwrap();
    let is_blocked_until = async |rpc: &Rpc, key, end: f64| {
        let answer = rpc.allow(ask("net", key).costing(0)).await;
        let is_blocked = answer.reason() == Reason::Blocked;
        assert!(
            !is_blocked || (answer.decided_at_sec + answer.retry_after_sec() - end).abs() < 1e-5,
            "{answer:?}"
        );
        (is_blocked, answer.decided_at_sec)
    };
    for other in &others {
        within_a_second("it has the block", async || {
            is_blocked_until(&other.rpc(), "203.0.113.9", end).await.0
        })
        .await;
    }
    drop((first, others));
    let daemon = start();
    let rpc = daemon.rpc();
    let (is_blocked, now) = is_blocked_until(&rpc, "203.0.113.9", end).await;
    assert!(is_blocked && (3500.0..3600.0).contains(&(end - now)));
    assert_eq!(rpc.allow(ask("net", "203.0.113.9").at(4e9)).await.reason(), Reason::Blocked);

    // When a short one ends, the wider entry holds again.
    rpc.set_access("block net 10.2.0.0/16", Some(0.3)).await.unwrap();
    let end = rpc.get_key(ask("net", "10.2.0.1")).await.access.unwrap().ends_at_sec.unwrap_or(0.0);
    eventually("it ends", async || {
        let (is_blocked, now) = is_blocked_until(&rpc, "10.2.0.1", end).await;
        assert_eq!(is_blocked, now < end);
        !is_blocked
    })
    .await;
    assert!(rpc.allow(ask("net", "10.2.0.1")).await.exempt);
    assert_eq!(rpc.access_entries("net").await.len(), 5);
}
