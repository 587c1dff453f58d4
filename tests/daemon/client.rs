use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::join_all;
use limiter_client::testing::{self, Fake};
use limiter_client::{Client, ErrorKind, OnError, RateLimitLayer, Request};

use crate::support::*;

async fn connect(address: &str) -> Client {
    Client::builder(address).timeout(PATIENCE).connect().await.unwrap()
}

#[tokio::test]
async fn answers_and_errors_are_plain_types() {
    let daemon = Daemon::start(&[]);
    let client = connect(&daemon.address).await;
    client
        .use_strategy("api", "sliding-window-log", [("limit", 1.0), ("windowSec", 1.3)])
        .await
        .unwrap();
    let at = |micros: u64| {
        Request::new("key").policy("api").at(Duration::from_micros(1_798_000_000_000_000 + micros))
    };
    assert!(client.allow(at(1)).await.unwrap().allowed);
    let denied = client.allow(at(100_000)).await.unwrap();
    assert_eq!(denied.retry_after, Some(Duration::from_micros(1_200_001)));
    assert_eq!(denied.decided_at, Duration::from_micros(1_798_000_000_100_000));
    let headers = [
        ("ratelimit-policy", "\"api\";q=1;w=2"),
        ("ratelimit", "\"api\";r=0;t=2"),
        ("retry-after", "2"),
    ];
    assert_eq!(denied.headers("a\"p\ni"), headers.map(|(name, value)| (name, value.to_owned())));

    client
        .use_strategy("", "token-bucket", [("capacity", 1000.0), ("refillPerSec", 1.0)])
        .await
        .unwrap();
    let emptied = client.allow(Request::new("key").cost(1000).with_headers()).await.unwrap();
    assert_eq!(emptied.headers("default")[1].1, "\"default\";r=0;t=1");
    assert_eq!(emptied.http_headers[1], ("ratelimit".into(), "\"default\";r=0;t=1".into()));

    let errors = [
        client.allow("").await.unwrap_err(),
        client.allow(at(0).policy("nope")).await.unwrap_err(),
        client.use_strategy("", "nope", []).await.unwrap_err(),
        client
            .switch(
                "api",
                "fixed-window",
                [("limit", 1.0), ("windowSec", 1.0)],
                [],
                limiter_client::OnSwitch::Keep,
            )
            .await
            .unwrap_err(),
        client.charge(at(0).dry_run()).await.unwrap_err(),
    ];
    use ErrorKind::*;
    assert_eq!(
        errors.map(|it| it.kind()),
        [InvalidArgument, NotFound, UnknownStrategy, FailedPrecondition, InvalidArgument]
    );
    let builder = Client::builder(&daemon.address).token("hunter2");
    assert!(!format!("{builder:?} {:?}", builder.clone().connect_lazy()).contains("hunter2"));
}

#[tokio::test]
async fn lists_cross_their_pages() {
    let scratch = Scratch::new();
    let file: String = (0..1001).map(|it| crate::config_file::policy(&it.to_string(), 1)).collect();
    let overrides: String = (0..2001)
        .map(|it| format!("overrides.{it}.config = {{ limit = 2, windowSec = 1 }}\n"))
        .collect();
    let daemon = Daemon::start(&["--config", &scratch.write("limits.toml", file + &overrides)]);
    let client = connect(&daemon.address).await;
    assert_eq!(client.list_policies().await.unwrap().len(), 1001);
    assert_eq!(client.list_overrides("1000").await.unwrap().len(), 2001);

    // On one page these would be more than a gRPC client takes.
    let tiers: String = (0..100).map(|it| format!("tiers.{it:0128}.config.limit = 2\n")).collect();
    let file: String =
        (0..300).map(|it| crate::config_file::policy(&it.to_string(), 1) + &tiers).collect();
    let daemon = Daemon::start(&["--config", &scratch.write("tiers.toml", file)]);
    assert_eq!(connect(&daemon.address).await.list_policies().await.unwrap().len(), 300);
}

/// Each caller asks at a time of its own, which its answer repeats.
#[tokio::test]
async fn a_pipeline_gives_each_caller_its_own_answer_while_others_give_up() {
    let daemon = Daemon::start(&[]);
    let pipeline = connect(&daemon.address).await.pipeline();
    let ask = |number: u64| {
        pipeline.allow(Request::new(number.to_string()).at(Duration::from_secs(number)))
    };
    join_all((0..3000).map(async |caller| {
        let mut abandoned = Box::pin(ask(caller + 10_000));
        for _ in 0..caller % 4 {
            if abandoned.as_mut().now_or_never().is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(abandoned);
        assert_eq!(ask(caller).await.unwrap().decided_at.as_secs(), caller);
    }))
    .await;
    for bad in [String::new(), "k".repeat(3 << 20)] {
        assert_eq!(pipeline.allow(bad).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[tokio::test]
async fn a_pipeline_times_out_reconnects_and_never_resends() {
    let flags = ["--listen", &format!("127.0.0.1:{}", free_port())];
    let mut daemon = Daemon::start(&flags);
    let client = Client::builder(&daemon.address)
        .timeout(Duration::from_millis(500))
        .connect_lazy()
        .unwrap();
    let (pipeline, key) = (client.pipeline(), || Request::new("key").at(Duration::ZERO));
    eventually("it answers", async || pipeline.allow("warm").await.is_ok()).await;

    daemon.process.freeze().await;
    let (piped, unary) = tokio::join!(pipeline.allow(key()), client.allow(key()));
    assert_eq!([piped, unary].map(|it| it.unwrap_err().kind()), [ErrorKind::DeadlineExceeded; 2]);
    let (cut_off, ()) = tokio::join!(pipeline.allow(key()), async { daemon.process.kill() });
    assert_eq!(cut_off.unwrap_err().kind(), ErrorKind::Unavailable);

    let _restarted = Daemon::start(&flags);
    eventually("it reconnected", async || pipeline.allow("warm").await.is_ok()).await;
    assert_eq!(pipeline.allow(key().cost(0)).await.unwrap().remaining, 10);
}

#[tokio::test]
async fn a_frozen_daemon_stays_skipped_when_its_connection_breaks() {
    let daemon = Daemon::start(&[]);
    let relay = Relay::to(daemon.port());
    let builder = Client::builder(relay.address()).timeout(Duration::from_millis(500));
    let client = builder.connect_lazy().unwrap();
    eventually("it answers", async || client.allow("warm").await.is_ok()).await;

    daemon.process.freeze().await;
    let waiter = client.allow(Request::new("key").max_wait(PATIENCE));
    let (cut_off, ()) = tokio::join!(biased; waiter, async {
        join_all([(); 3].map(|()| client.allow("key"))).await;
        relay.cut();
        relay.restore();
    });
    assert_eq!(cut_off.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_has(&client.allow("key").await.unwrap_err().to_string(), "has stopped answering");
}

async fn web_service(client: &Client, on_error: OnError) -> String {
    let layer = RateLimitLayer::new(client, on_error, |request| {
        request
            .headers
            .get("user")
            .map(|user| Request::new(user.to_str().unwrap()).at(Duration::ZERO))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let app = Router::new().route("/", axum::routing::get(async || "served")).layer(layer);
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

#[tokio::test]
async fn the_layer_paces_refuses_and_fails_as_told() {
    let mut daemon =
        Daemon::start(&["--strategy", "leaky-bucket", "--set", "capacity=2,leakPerSec=5"]);
    let client = connect(&daemon.address).await;
    let (open, closed) =
        (web_service(&client, OnError::Allow).await, web_service(&client, OnError::Deny).await);
    let ann = "user: ann\r\n";
    assert_has(&http_get(&open, "/", ann).await, "ratelimit: \"default\";r=1;t=1");
    let started = std::time::Instant::now();
    assert_has(&http_get(&open, "/", ann).await, "served");
    assert!(started.elapsed() >= Duration::from_millis(200));

    let denied = http_get(&open, "/", ann).await;
    ["429 Too Many Requests", "retry-after: 1"].iter().for_each(|part| assert_has(&denied, part));
    let grpc = http_get(&open, "/", "user: ann\r\ncontent-type: application/grpc\r\n").await;
    ["grpc-status: 8", "retry-after: 1"].iter().for_each(|part| assert_has(&grpc, part));
    assert_has(
        &http_get(&open, "/", &format!("user: {}\r\n", "a".repeat(2000))).await,
        "400 Bad Request",
    );

    daemon.process.kill();
    assert_has(&http_get(&open, "/", ann).await, "served");
    assert_has(&http_get(&closed, "/", ann).await, "503");
    assert_has(&http_get(&closed, "/", "").await, "served");
}

#[tokio::test]
async fn the_fake_follows_its_script_and_keeps_its_calls() {
    let fake = Fake::start().unwrap();
    let client = connect(fake.address()).await;
    let site = web_service(&client, OnError::Deny).await;
    fake.deny("ann", 1, Duration::from_secs(7));
    assert_has(&http_get(&site, "/", "user: ann\r\n").await, "served");
    assert_has(&http_get(&site, "/", "user: ann\r\n").await, "retry-after: 7");
    client.charge(Request::new("bo").cost(3)).await.unwrap();
    let calls = fake.calls();
    let calls: Vec<_> = calls.iter().map(|it| (it.method, &*it.key, it.cost)).collect();
    assert_eq!(calls, [("Allow", "ann", 1), ("Allow", "ann", 1), ("Charge", "bo", 3)]);

    fake.set_down(true);
    assert_eq!(client.allow("bo").await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
#[ignore = "needs limiterd on the PATH"]
async fn the_helper_runs_a_daemon_until_it_is_dropped() {
    let daemon = testing::Daemon::start(&["--set", "capacity=3,refillPerSec=1/h"]).unwrap();
    let client = connect(daemon.address()).await;
    assert_eq!(client.allow("ann").await.unwrap().remaining, 2);
    drop(daemon);
    assert_eq!(client.allow("ann").await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(testing::Daemon::start(&["--strategy", "nope"]).is_err());
}
