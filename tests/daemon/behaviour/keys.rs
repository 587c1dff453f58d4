use std::collections::BTreeSet;

use serde_json::{Value, json};
use tonic::Code;

use crate::support::*;

const POLICIES: &str = r#"
[policies.plan]
strategy = "fixed-window"
config = { limit = 100, windowSec = "3650d" }
overrides.vip = { strategy = "token-bucket", config = { capacity = 9, refillPerSec = "1/day" } }

[policies."plan:2"]
strategy = "fixed-window"
config = { limit = 1, windowSec = "3650d" }
"#;

pub(super) async fn every_live_key_is_listed_once(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let rpc = fleet.next();
    rpc.switch("old", HUNDREDS[0]).await;
    let mut requests: Vec<_> =
        (0..300).map(|it| ask("plan", &it.to_string()).costing(1 + it % 7).id("a")).collect();
    requests.extend([
        ask("plan:2", "other"),
        ask("old", "dead"),
        ask("plan", "reset"),
        ask("plan", "looked").dry(),
    ]);
    rpc.batch(&requests, false).await;
    rpc.reset("plan", "reset").await.unwrap();
    rpc.switch("old", HUNDREDS[0]).await;
    assert_eq!(rpc.used("plan").await, (0..300).map(|it| (it.to_string(), 1 + it % 7)).collect());
    assert_eq!((rpc.used("old").await.len(), rpc.used("*").await.len()), (0, 301));

    // Any daemon of a fleet can give the next page.
    let mut request =
        pb::ListKeysRequest { policy: "plan".into(), page_size: 7, ..Default::default() };
    let mut seen = BTreeSet::new();
    for round in 0.. {
        let page = fleet.next().stub().list_keys(request.clone()).await.unwrap().into_inner();
        assert!(page.keys.len() <= 7 && page.keys.into_iter().all(|it| seen.insert(it.key)));
        rpc.allow(ask("plan", &format!("new {round}"))).await;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    assert!((0..300).all(|it| seen.contains(&it.to_string())));
    request.page_token = "nonsense".into();
    assert_refused(
        rpc.stub().list_keys(request.clone()).await,
        Code::InvalidArgument,
        "page_token",
    );
    request.policy = "nope".into();
    assert_refused(rpc.stub().list_keys(request).await, Code::NotFound, "nope");
}

pub(super) async fn hostile_keys_stay_text(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let (daemon, rpc) = (&fleet.daemons[0], fleet.next());
    assert_eq!(
        daemon.command("keys --csv").out,
        "key,policy,used,limit,remaining,reset_after_sec\n"
    );
    for (key, cell, shown) in [
        ("=1+1", "\"'=1+1\"", "\"=1+1\""),
        ("-2", "\"'-2\"", "\"-2\""),
        ("\t@a;=b", "\"'\t@a;=b\"", "\"\\t@a;=b\""),
        ("'a", "\"''a\"", "\"'a\""),
        ("007", "\"'007\"", "\"007\""),
        (
            "a,\"b\"\n{%41}:*\x1b",
            "\"a,\"\"b\"\"\n{%41}:*\x1b\"",
            "\"a,\\\"b\\\"\\n{%41}:*\\u{1b}\"",
        ),
    ] {
        rpc.charge(ask("plan", key).at(0.0).costing(120)).await.unwrap();
        let list = |form: &str| daemon.command(&format!("keys --policy plan --now 1{form}")).out;
        assert!(
            list(" --csv").ends_with(&format!("sec\n{cell},\"plan\",120,100,0,315359999.0\n")),
            "{}",
            list(" --csv")
        );
        assert!(
            list("").ends_with(&format!("120           100  3649d 23h  plan    {shown}\n")),
            "{}",
            list("")
        );
        let row = json!({ "key": key, "policy": "plan", "used": 120, "limit": 100, "remaining": 0, "reset_after_sec": 315_359_999.0 });
        assert_eq!(serde_json::from_str::<Value>(&list(" --json")).unwrap(), row);
        rpc.reset("plan", key).await.unwrap();
    }
    rpc.allow(ask("plan", "vip").at(0.0)).await;
    assert_has(&daemon.command("keys --csv --now 0").out, "\"vip\",\"plan\",1,9,8,86400.0\n");
}

pub(super) async fn top_covers_the_fleet(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    for daemon in &fleet.daemons {
        daemon.rpc().stream(vec![ask("plan:2", "abuser").costing(2); 5]).await;
    }
    let denied = |flags: &str| {
        let printed = fleet.daemons[0].command(&format!("top --json{flags}")).out;
        let mut keys = serde_json::from_str::<Value>(&printed).unwrap()["keys"].take();
        for key in keys.as_array_mut().unwrap() {
            assert!(
                key.as_object_mut().unwrap().remove("denied_at_sec").unwrap().as_f64() > Some(1e9)
            );
        }
        keys
    };
    let times = |count: usize| {
        json!([{
            "policy": "plan:2", "key": "abuser", "denied": count,
            "reason": "cost_exceeds_limit", "limit": 1, "used": 0, "shadow": false,
        }])
    };
    eventually("every daemon has reported", async || denied("") == times(5 * fleet.daemons.len()))
        .await;
    assert_eq!([denied(" --local"), denied(" --policy plan")], [times(5), json!([])]);
    assert_eq!(denied(" --since 1h"), times(5 * fleet.daemons.len()));
    let unknown = fleet.daemons[0].command("top --policy nope");
    assert_eq!((unknown.code, &*unknown.err), (2, "limiterd: unknown policy \"nope\"\n"));
}
