use redis::Value;

use super::config;
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_usage_key_expires_and_prefixes_keep_deployments_apart() {
    let store = Deployment::redis().await;
    let (server, daemons) =
        (&store.servers[0], ["blue", "green"].map(|it| store.daemon(&["--store-prefix", it])));
    daemons[0].rpc().switch("", "token-bucket capacity=1 refillPerSec=0.01").await;
    daemons[0].rpc().allow(ask("", "a {b}\n🦀")).await;
    assert_eq!(daemons[1].rpc().left(ask("", "a {b}\n🦀")).await, 10);
    let [name] = &server.usage_keys()[..] else { panic!("{:?}", server.usage_keys()) };
    assert_has(name, "blue:{a%20%7Bb%7D%0A🦀}:default:");
    assert!((60..=106).contains(&server.ask::<i64>(&format!("TTL {name}"))));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_unreadable_value_is_reported_and_never_taken_for_a_new_key() {
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let (server, daemon) = (&store.servers[0], store.daemon(&["--config", &config(&scratch, 5)]));
    let (rpc, key) = (daemon.rpc(), || ask("local", "key"));
    // Another format; no header; a good header on bad usage; another type.
    for damage in [
        &["SETRANGE $ 0 \x03"][..],
        &["SET $ x"],
        &["SETRANGE $ 1 anotherone", "APPEND $ x"],
        &["DEL $", "LPUSH $ x"],
    ] {
        assert_eq!(rpc.allow(key()).await.remaining, Some(4));
        let name = server.usage_keys().remove(0);
        damage.iter().for_each(|line| server.ask::<()>(&line.replace('$', &name)));
        for _ in 0..2 {
            let answer = rpc.allow(key()).await;
            assert_eq!(
                (answer.allowed(), answer.reason(), answer.degraded),
                (false, Reason::StoreDown, true),
                "{damage:?}"
            );
        }
        assert!(!rpc.allow(ask("local", "other").dry()).await.degraded);
        assert!(rpc.used("local").await.is_empty());
        rpc.reset("local", "key").await.unwrap();
    }
    assert_eq!(daemon.metric("store_unreadable_values_total").await, 12.0);
    assert_has(&daemon.log(), "cannot be read at \"limiterd:{key}:local:");

    server.ask::<()>("LSET limiterd:{%policies} 0 \x03");
    assert_has(&Daemon::refusal(&store.flags()), "cannot read the policies in the store");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_that_the_stores_scan_gives_twice_is_listed_once() {
    // Redis goes over some keys again if its table shrinks during a scan. This one goes over them all.
    let server = Redis::start("").await;
    let url = imitate(server.port, |mut command, ask| {
        if command[0] != b"SCAN" {
            return Ok(ask(command));
        }
        let next = if command[1] == b"0" { "1" } else { "0" };
        command[1] = b"0".into();
        let Value::Array(mut reply) = ask(command) else { return Err("ERR") };
        reply[0] = Value::BulkString(next.into());
        Ok(Value::Array(reply))
    });
    let daemon = Daemon::start(&["--store", &url]);
    for policy in ["one", "two"] {
        daemon.rpc().switch(policy, HUNDREDS[0]).await;
        daemon.rpc().allow(ask(policy, "ann")).await;
    }
    assert_eq!(daemon.command("keys --json").out.lines().count(), 2);
}
