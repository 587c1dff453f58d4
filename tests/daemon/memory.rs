use tonic::Code;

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
