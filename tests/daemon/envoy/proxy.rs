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
async fn the_example_sends_its_token() {
    let scratch = Scratch::new();
    let made = run(&["token", "envoy", "--role", "use", "--envoy-domains", "edge"]);
    let (tokens, secret) =
        (scratch.write("tokens.toml", made.out), made.err.lines().last().unwrap());
    limits_and_reloads(&["--tokens", &tokens], |config| config.replace("your-secret", secret))
        .await;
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

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_header_that_is_not_utf_8_is_limited_like_any_other() {
    let gateway = example_daemon(&["--envoy-metadata"]);
    let proxy = Proxy::start(&gateway, |config| config).await;
    for status in ["200 ok", "200 ok", "200 ok", "429 too many requests"] {
        assert_has(&proxy.get(b"caf\xe9").await, status);
    }
    assert_has(&proxy.get(b"caf\xe8").await, "ratelimit-remaining: 2");
}

#[tokio::test]
#[ignore = "needs envoy and redis-server"]
async fn the_example_waits_for_the_answer_that_comes_when_the_store_is_silent() {
    let store = Redis::start("").await;
    let gateway = example_daemon(&["--store", &store.url(), "--envoy-on-store-error", "deny"]);
    let proxy = Proxy::start(&gateway, |config| config).await;
    store.process.freeze().await;
    assert_has(&proxy.get("ann").await, "429 too many requests");
}

fn named_by_istio(config: String) -> String {
    assert_eq!(config.matches("name: limiterd").count(), 3);
    config.replace("name: limiterd", &format!("name: '{ISTIO_CLUSTER}'"))
}

/// The config in `examples/envoy`, on this test's ports and as `edit` leaves it.
struct Proxy {
    address: String,
    _envoy: Process,
}

impl Proxy {
    async fn start(gateway: &Gateway, edit: impl FnOnce(String) -> String) -> Self {
        let upstream = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (upstream_port, port) = (upstream.local_addr().unwrap().port(), free_port());
        let service = axum::Router::new().fallback(async || "from upstream");
        tokio::spawn(axum::serve(upstream, service).into_future());
        let daemon_port = gateway.daemon.port();
        let config = include_str!("../../../examples/envoy/envoy.yaml")
            .replace("port_value: 10000 ", &format!("port_value: {port} "))
            .replace("port_value: 8080 ", &format!("port_value: {upstream_port} "))
            .replace("port_value: 50051 ", &format!("port_value: {daemon_port} "));
        let mut envoy = Command::new("envoy");
        envoy.args(["-c", &gateway.scratch.write("envoy.yaml", edit(config))]);
        envoy.args(["--disable-hot-restart", "--concurrency", "1", "-l", "error"]);
        let envoy = Process::spawn(envoy.stdout(Stdio::null()));
        let proxy = Self { address: format!("127.0.0.1:{port}"), _envoy: envoy };
        eventually("Envoy is up", async || proxy.get("probe").await.contains("ratelimit-limit"))
            .await;
        proxy
    }

    async fn get(&self, user: impl AsRef<[u8]>) -> String {
        let header = [b"x-user: ", user.as_ref(), b"\r\n"].concat();
        http_get(&self.address, "/", header).await.to_lowercase()
    }
}

fn example_rules() -> String {
    include_str!("../../../examples/envoy/rules.yaml").replace("minute", "year")
}

fn example_daemon(more_flags: &[&str]) -> Gateway {
    let scratch = Scratch::new();
    let flags =
        ["--envoy-config", &scratch.write("rules.yaml", example_rules()), "--envoy-headers"];
    Gateway { daemon: Daemon::start(&[&flags, more_flags].concat()), scratch }
}

async fn limits_and_reloads(flags: &[&str], edit: impl FnOnce(String) -> String) {
    let gateway @ Gateway { daemon, scratch } = &example_daemon(flags);
    let (proxy, rules) = (Proxy::start(gateway, edit).await, example_rules());
    let get = async |user: &str| proxy.get(user).await;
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
