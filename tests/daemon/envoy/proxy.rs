use std::cell::Cell;
use std::process::{Command, Stdio};

use super::*;

/// Envoy sends a cluster's name as the authority, and Istio's names are not host names.
const ISTIO_CLUSTER: &str = "outbound|8081||ratelimit.default.svc.cluster.local";

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_real_envoy_limits_each_user_and_follows_a_reload() {
    limits_and_reloads(&[], |config| config).await;
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_cluster_may_be_named_as_istio_names_it() {
    limits_and_reloads(&[], named_by_istio).await;
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn such_a_cluster_may_use_tls() {
    let (scratch, authority) = (Scratch::new(), Authority::new());
    let ((cert, key), ca) = (authority.issue(), scratch.write("ca", authority.pem()));
    let flags =
        ["--tls-cert", &scratch.write("cert", cert), "--tls-key", &scratch.write("key", key)];
    let context =
        "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
    // The daemon's cluster is the last thing in the file.
    let tls = format!(
        "      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          '@type': {context}
          common_tls_context:
            alpn_protocols: [h2]
            validation_context: {{ trusted_ca: {{ filename: {ca} }} }}\n"
    );
    limits_and_reloads(&flags, |config| named_by_istio(config) + &tls).await;
}

/// Every request must have been judged, since Envoy lets one through if its call fails.
#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_loses_no_call_to_the_connection_age() {
    limits_and_reloads(&["--max-connection-age", "20ms"], |config| config).await;
}

fn named_by_istio(config: String) -> String {
    assert_eq!(config.matches("name: limiterd").count(), 3);
    config.replace("name: limiterd", &format!("name: '{ISTIO_CLUSTER}'"))
}

/// The config in `examples/envoy`, on this test's ports and as `edit` leaves it.
async fn limits_and_reloads(more_flags: &[&str], edit: impl FnOnce(String) -> String) {
    let upstream = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (upstream_port, port) = (upstream.local_addr().unwrap().port(), free_port());
    tokio::spawn(
        axum::serve(upstream, axum::Router::new().fallback(async || "from upstream")).into_future(),
    );
    let scratch = Scratch::new();
    let rules = include_str!("../../../examples/envoy/rules.yaml").replace("minute", "year");
    let flags = ["--envoy-config", &scratch.write("rules.yaml", &rules), "--envoy-headers"];
    let daemon = Daemon::start(&[&flags, more_flags].concat());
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
        &scratch.write("envoy.yaml", edit(config)),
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
