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
        rpc.stream((0..10_000).map(|it| key(&it.to_string())).collect()).await;
        let late = key(&"late".repeat(200));
        let answer = rpc.allow(late.clone()).await;
        assert_eq!(
            (answer.allowed(), answer.reason(), answer.degraded),
            (allowed, Reason::MemoryFull, true)
        );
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
    assert!(held[0] > 10_000 && held[1] > held[0] * 8 / 10, "{held:?}");
}

#[tokio::test]
async fn keys_that_a_switch_started_fresh_make_room_at_once() {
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
    rpc.delete("").await.unwrap();
    eventually("they were swept", async || daemon.metric("memory_bytes").await == 0.0).await;
}
