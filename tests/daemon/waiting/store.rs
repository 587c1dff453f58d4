//! Waiting and backing off while the store is slow or down.

use tonic::Code;

use super::{POLICIES, slow};
use crate::support::*;

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn what_is_granted_to_a_caller_that_has_hung_up_goes_back() {
    let (server, scratch) = (Redis::valkey("").await, Scratch::new());
    let (far, file) = (
        Relay::far_from(server.port, std::time::Duration::from_millis(600)),
        scratch.write("limits.toml", POLICIES),
    );
    let [daemon, near] = [far.url(), server.url()]
        .map(|url| Daemon::start(&["--store", &url, "--config", &file, "--store-timeout", "30s"]));
    let (rpc, requests) = (daemon.rpc(), [slow().id("once"), ask("places", "key")]);
    let left =
        async || [near.rpc().left(slow()).await, near.rpc().left(ask("places", "key")).await];
    tokio::select! {
        answer = rpc.wait_for_all(&requests, 600.0) => panic!("it was answered first: {answer:?}"),
        () = eventually("the store has granted it", async || left().await == [0, 0]) => {}
    }
    eventually("it has been given back", async || left().await == [1, 1]).await;
    let again = near.rpc().allow(slow().id("once")).await;
    assert!(again.allowed() && !again.duplicate);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn in_an_outage_waiters_follow_their_policy_and_a_back_off_holds() {
    let (server, scratch) = (Redis::valkey("").await, Scratch::new());
    let policy = |choice| {
        let rule = "strategy = 'token-bucket'\nconfig = { capacity = 1, refillPerSec = '1/5min' }";
        format!("[policies.{choice}]\n{rule}\non_store_error = '{choice}'\n")
    };
    let file = scratch.write("limits.toml", ["local", "allow", "deny"].map(policy).concat());
    let relay = Relay::to(server.port);
    let [daemon, other] =
        [relay.url(), server.url()].map(|url| Daemon::start(&["--store", &url, "--config", &file]));
    let rpc = daemon.rpc();
    let waiter = async |policy| {
        rpc.allow(ask(policy, "key")).await;
        daemon.waiter(ask(policy, "key")).await
    };
    let (local, allow, deny) = (waiter("local").await, waiter("allow").await, waiter("deny").await);

    relay.cut();
    assert_eq!(allow.grant().await.reason(), Reason::StoreDown);
    let denied = deny.end().await.unwrap();
    assert_eq!((denied.allowed(), denied.reason()), (false, Reason::StoreDown));
    assert!(!local.has_ended());
    rpc.refund(ask("local", "key"), None).await.unwrap();
    assert!(local.grant().await.degraded);

    assert!(rpc.back_off("allow", "host", 600.0).await.unwrap(), "it is degraded");
    assert_refused(rpc.back_off("none", "host", 600.0).await, Code::NotFound, "none");
    let is_blocked = async |daemon: &Daemon| {
        daemon.rpc().allow(ask("allow", "host").dry()).await.reason() == Reason::Blocked
    };
    assert!(is_blocked(&daemon).await && !is_blocked(&other).await);
    relay.restore();
    eventually("the fleet has it", async || is_blocked(&other).await).await;
    other.rpc().delete_access("allow", "host").await.unwrap();
    eventually("it is held no longer", async || !is_blocked(&daemon).await).await;
}
