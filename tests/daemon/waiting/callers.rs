//! Waiting from the Rust client and the command line.

use std::time::Duration;

use limiter_client::{Client, Request};

use super::{slow, start};
use crate::run::run_under;
use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

#[tokio::test]
async fn acquire_waits_past_the_deadline_and_a_dropped_one_holds_nothing() {
    let (daemon, _files) = start(&[]).await;
    let (client, place) =
        (Client::connect(&daemon.address).await.unwrap(), Request::new("key").policy("places"));
    let acquiring = || {
        let (client, request) = (client.clone(), place.clone().max_wait(LONG));
        daemon.queued("places", async move { client.acquire(request).await.unwrap().unwrap() })
    };
    let first = client.acquire(place.clone()).await.unwrap().unwrap();
    let (dropped, second) = (acquiring().await, acquiring().await);
    let denial = client
        .acquire(place.clone().max_wait(Duration::from_millis(1200)))
        .await
        .unwrap()
        .unwrap_err();
    assert!(denial.waited >= Duration::from_millis(1200), "{denial:?}");
    drop(dropped);
    daemon.until_waiters("places", 1).await;
    first.release().await.unwrap();
    let second = second.end().await;
    assert!(second.decision().waited > denial.waited && second.release().await.unwrap());
    assert_eq!(daemon.rpc().left(ask("places", "key")).await, 1);
}

#[tokio::test]
async fn a_lease_whose_grant_crosses_a_hang_up_is_released() {
    let (daemon, _files) = start(&[]).await;
    let port = daemon.port();
    let (far, rpc, place) =
        (Relay::far_from(port, Duration::from_millis(400)), daemon.rpc(), || ask("places", "key"));
    let client = Client::builder(far.address()).timeout(PATIENCE).connect().await.unwrap();
    let held = rpc.allow(place()).await.lease_id;
    let request = Request::new("key").policy("places").max_wait(LONG);
    let waiter =
        daemon.queued("places", async move { client.acquire(request).await.map(drop) }).await;
    drop(waiter);
    rpc.release(place(), &held).await.unwrap();
    daemon.until_waiters("places", 0).await;
    eventually("the place is free", async || rpc.left(place()).await == 1).await;
}

#[tokio::test]
async fn a_waiting_call_moves_to_the_next_daemon_at_a_shutdown() {
    let ((first, _files), (second, _more)) = (start(&[]).await, start(&[]).await);
    let client = Client::builder(&first.address).or(&second.address).connect().await.unwrap();
    let request = Request::new("key").policy("slow").max_wait(LONG);
    let (pipeline, alone) = (client.pipeline(), request.clone());
    let single = first.queued("slow", async move { pipeline.allow(alone).await.unwrap() }).await;
    let batch =
        first.queued("slow", async move { client.allow_all([request]).await.unwrap() }).await;
    first.stop().await;
    second.until_waiters("slow", 2).await;
    second.command("set capacity=3 --policy slow");
    let (single, batch) = (single.end().await, batch.end().await);
    assert!(single.allowed && batch.allowed && !single.waited.is_zero() && !batch.waited.is_zero());
}

#[tokio::test]
async fn commands_wait_in_the_order_that_they_came() {
    let (daemon, files) = start(&[]).await;
    assert_eq!(daemon.command("allow key --policy slow --max-wait 10s").code, 1);
    assert_has(&daemon.command("allow key --policy model --priority batch").out, "4 of 5 left");
    assert_eq!(
        daemon.command("back-off key --policy model --for 0.5").out,
        "backing off \"key\" for 0.5s\n"
    );
    assert_has(
        &daemon.command("allow-batch key --policy model --all-or-nothing --max-wait 1h").out,
        "allowed: 8 of 10 left",
    );
    assert_has(&daemon.command("back-off key --policy model --for 2h").err, "at most 3600");

    let (held, order) =
        (daemon.rpc().allow(ask("places", "key")).await.lease_id, files.path("order"));
    let mut runs = Vec::new();
    for number in 1..=4 {
        runs.push(Process::spawn(&mut run_under(
            &daemon,
            "key --policy places",
            &format!("echo {number} >> {order}"),
        )));
        daemon.until_waiters("places", number).await;
    }
    daemon.rpc().release(ask("places", "key"), &held).await.unwrap();
    assert!(runs.iter_mut().all(|it| it.0.wait().unwrap().success()));
    assert_eq!(std::fs::read_to_string(order).unwrap(), "1\n2\n3\n4\n");
    assert_eq!(daemon.rpc().most_denied("places").await, [], "to wait is not to be denied");

    let address = daemon.address.clone();
    let command = move || run(&["allow", "key", "--policy", "slow", "--wait", "--addr", &address]);
    let waiter =
        daemon.queued("slow", async { tokio::task::spawn_blocking(command).await.unwrap() }).await;
    daemon.rpc().refund(slow(), None).await.unwrap();
    assert_has(&waiter.end().await.out, "allowed: 0 of 1 left, waited ");
}
