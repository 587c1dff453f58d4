use std::cell::Cell;
use std::process::{Command, Stdio};

use super::*;

/// The config in `examples/envoy`, on this test's ports.
#[tokio::test]
#[ignore = "needs envoy"]
async fn a_real_envoy_limits_each_user_and_follows_a_reload() {
    let upstream = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (upstream_port, port) = (upstream.local_addr().unwrap().port(), free_port());
    tokio::spawn(
        axum::serve(upstream, axum::Router::new().fallback(async || "from upstream")).into_future(),
    );
    let scratch = Scratch::new();
    let rules = include_str!("../../../examples/envoy/rules.yaml").replace("minute", "year");
    let flags = ["--envoy-config", &scratch.write("rules.yaml", &rules), "--envoy-headers"];
    let daemon = Daemon::start(&flags);
    let config = include_str!("../../../examples/envoy/envoy.yaml")
        .replace("port_value: 10000 ", &format!("port_value: {port} "))
        .replace("port_value: 8080 ", &format!("port_value: {upstream_port} "))
        .replace(
            "port_value: 50051 ",
            &format!("port_value: {} ", daemon.address.rsplit(':').next().unwrap()),
        )
        .replace("timeout: 0.1s", "timeout: 20s");
    let mut envoy = Command::new("envoy");
    envoy.args([
        "-c",
        &scratch.write("envoy.yaml", config),
        "--disable-hot-restart",
        "--concurrency",
        "1",
        "-l",
        "error",
    ]);
    let _envoy = Process::spawn(envoy.stdout(Stdio::null()));

    let get = async |user: &str| {
        http_get(&format!("127.0.0.1:{port}"), "/", &format!("x-user: {user}\r\n"))
            .await
            .to_lowercase()
    };
    eventually("Envoy is up", async || get("probe").await.contains("ratelimit-limit")).await;
    for left in [2, 1, 0] {
        let response = get("ann").await;
        let parts = [
            "200 ok",
            "from upstream",
            "ratelimit-limit: 3",
            &format!("ratelimit-remaining: {left}"),
            "ratelimit-reset: ",
        ];
        parts.iter().for_each(|part| assert_has(&response, part));
    }
    assert_has(&get("ann").await, "429 too many requests");
    assert_has(&get("bob").await, "ratelimit-remaining: 2");

    let reloaded = Cell::new(false);
    let traffic = async {
        for user in (0..).take_while(|_| !reloaded.get()) {
            let response = get(&format!("passer-{user}")).await;
            ["200 ok", "ratelimit-limit"].iter().for_each(|part| assert_has(&response, part));
        }
    };
    tokio::join!(traffic, async {
        daemon
            .reload("envoy_config", true, || {
                _ = scratch.write("rules.yaml", rules.replace("unit: 3", "unit: 10"))
            })
            .await;
        reloaded.set(true);
    });
    assert_has(&get("ann").await, "ratelimit-remaining: 5");
}
