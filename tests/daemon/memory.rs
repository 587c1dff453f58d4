use tonic::Code;

use crate::config_file::policy;
use crate::support::*;

#[tokio::test]
async fn a_key_that_does_not_fit_gets_the_chosen_answer() {
    for (choice, allowed) in [("deny", false), ("allow", true)] {
        let daemon =
            Daemon::start(&["--max-memory", "64KiB", "--when-full", choice, "--set", "capacity=1"]);
        let (rpc, key) = (daemon.rpc(), |name: &str| ask("", name).at(0.0));
        rpc.allow(key("abuser")).await;
        assert_eq!(rpc.problems().await, [""; 0]);
        rpc.stream((0..10_000).map(|it| key(&it.to_string())).collect()).await;
        let late = key(&"late".repeat(200));
        let answer = rpc.allow(late.clone()).await;
        assert_eq!(
            (answer.allowed(), answer.reason(), answer.degraded),
            (allowed, Reason::MemoryFull, true)
        );
        assert_eq!(rpc.problems().await, ["memory_full"]);
        assert_eq!(rpc.allow(late.clone().dry()).await, answer);
        assert_refused(rpc.charge(late).await, Code::ResourceExhausted, "--max-memory");
        assert_eq!(rpc.allow(key("abuser")).await.reason(), Reason::OverLimit);
        assert!((60_000.0..=65_536.0).contains(&daemon.metric("memory_bytes").await));
    }
}

#[tokio::test]
async fn max_keys_keeps_a_flood_to_its_own_policy() {
    let scratch = Scratch::new();
    let rule = "strategy = 'fixed-window'\nconfig = { limit = 5, windowSec = 60 }";
    let file = format!(
        "[policies.calm]\n{rule}\n[policies.open]\n{rule}\nmax_keys = 3\n[policies.open.overrides.vip]\n{rule}"
    );
    let daemon = Daemon::start(&["--config", &scratch.write("limits.toml", file)]);
    let (rpc, open) = (daemon.rpc(), |key| ask("open", key).at(0.0));
    let calm = ask("calm", "a").at(0.0);

    let too_many =
        rpc.batch(&[calm.clone(), open("a"), open("b"), open("c"), open("d")], true).await;
    assert_eq!(too_many.responses[4].reason(), Reason::MemoryFull);
    assert_eq!((too_many.allowed(), rpc.left(calm.clone()).await), (false, 5));
    assert!(rpc.batch(&[open("b"), open("c"), open("d")], true).await.allowed());
    assert_eq!(rpc.allow(open("e")).await.reason(), Reason::MemoryFull);
    assert!(rpc.batch(&[calm, open("b"), open("vip")], true).await.allowed());

    rpc.switch("open", "fixed-window limit=5 windowSec=60").await;
    assert!(rpc.allow(open("e")).await.allowed());
    assert_eq!(daemon.metric("keys{policy=\"open\"}").await, 1.0);
}

#[tokio::test]
async fn a_key_with_an_override_has_a_place_under_every_strategy() {
    let daemon = Daemon::start(&["--max-memory", "0"]);
    let rpc = daemon.rpc();
    assert_eq!(rpc.allow(ask("", "plain")).await.reason(), Reason::MemoryFull);
    for rule in HUNDREDS {
        rpc.set_override("", "vip", rule).await.unwrap();
        let key = |at: u32| ask("", "vip").at(at.into());
        let answers = rpc.stream((0..98).map(key).collect()).await;
        assert!(answers.iter().all(|it| it.allowed() && !it.degraded), "{rule}");
        assert!(rpc.batch(&[key(98)], true).await.allowed(), "{rule}");
        assert_eq!(rpc.charge(key(99)).await.unwrap().remaining, Some(0), "{rule}");
    }
}

#[tokio::test]
async fn many_policies_take_no_more_room_for_a_key_than_one() {
    let (scratch, mut held) = (Scratch::new(), Vec::new());
    for policies in [1, 2000] {
        let file: String = (0..policies).map(|name| policy(&name.to_string(), 1)).collect();
        let daemon = Daemon::start(&[
            "--max-memory",
            "1MiB",
            "--config",
            &scratch.write("limits.toml", file),
        ]);
        let flood =
            (0..30_000).map(|key| ask(&(key % policies).to_string(), &key.to_string()).at(0.0));
        held.push(
            daemon.rpc().stream(flood.collect()).await.iter().filter(|it| it.allowed()).count(),
        );
    }
    assert!(held[0] > 9000 && held[1] > held[0] * 8 / 10, "{held:?}");
}

#[tokio::test]
async fn usage_that_is_set_aside_is_the_first_to_make_room() {
    let daemon = Daemon::start(&["--max-memory", "1MiB"]);
    let (rpc, mut held) = (daemon.rpc(), Vec::new());
    for _ in 0..2 {
        rpc.switch("", HUNDREDS[0]).await;
        let answers = rpc.stream((0..30_000).map(|key| ask("", &key.to_string())).collect()).await;
        held.push(answers.iter().take_while(|it| it.allowed()).count());
    }
    assert!(
        held.iter().all(|before_a_refusal| (5000..25_000).contains(before_a_refusal)),
        "{held:?}"
    );
    assert!(daemon.metric("memory_bytes").await <= 1_048_576.0);
    assert!(daemon.metric("set_aside_keys_dropped_total").await > 5000.0);
    assert_has(
        &daemon.logged("usage that was set aside has been dropped").await,
        "policy=\"default\"",
    );
    rpc.delete("").await.unwrap();
    assert!(daemon.metric("set_aside_keys").await >= held[1] as f64);
    daemon.says("delete-policy --policy default --erase");
    assert_eq!(daemon.metric("memory_bytes").await, 0.0);
}

#[tokio::test]
async fn a_flood_leaves_room_for_other_policies_known_keys_and_request_ids() {
    let daemon = Daemon::start(&["--max-memory", "8MiB"]);
    let rpc = daemon.rpc();
    rpc.switch("login", "lockout limit=5 windowSec=900 blockSec=900").await;
    rpc.switch("api", HUNDREDS[0]).await;
    let growing = [("log", HUNDREDS[1]), ("jobs", "concurrency limit=100 leaseSec=900")];
    for (policy, rule) in growing {
        rpc.switch(policy, rule).await;
        rpc.allow(ask(policy, "known")).await;
    }
    rpc.allow(ask("login", "known")).await;
    let flood =
        rpc.stream((0..9000).map(|name| ask("login", &format!("{name:01000}"))).collect()).await;
    assert_eq!(flood.last().unwrap().reason(), Reason::MemoryFull);

    let new_users = (0..1000).map(|user| ask("api", &format!("user-{user}")));
    let known = growing.into_iter().flat_map(|(policy, _)| vec![ask(policy, "known"); 99]);
    let with_ids = || {
        (0..50)
            .map(|id| ask("api", "known").id(&id.to_string()))
            .chain([ask("login", "known").id("a")])
    };
    let answers = rpc.stream(new_users.chain(known).chain(with_ids()).collect()).await;
    assert!(answers.iter().all(|it| it.allowed() && !it.degraded));
    assert!(rpc.stream(with_ids().collect()).await.iter().all(|it| it.duplicate));
    assert!(daemon.metric("memory_bytes").await <= 8_388_608.0);
}
