//! The daemon as Envoy Gateway and Istio start it: under the original's name, with nothing but its variables.

use std::os::unix::fs::symlink;
use std::process::Command;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::*;

/// `variables` are as in `A=b C=d`, where `~` stands for the folder `scratch`.
pub(super) fn try_stand_in(scratch: &Scratch, variables: &str) -> Result<Daemon, String> {
    _ = symlink(env!("CARGO_BIN_EXE_limiterd"), scratch.path("ratelimit"));
    let all = format!("HOST=127.0.0.1 PORT=0 GRPC_HOST=127.0.0.1 GRPC_PORT=0 {variables}")
        .replace('~', &scratch.path(""));
    let mut command = Command::new(scratch.path("ratelimit"));
    command.env_clear().envs(all.split_whitespace().filter_map(|it| it.split_once('=')));
    Daemon::launch(command, true)
}

/// Writes `ca`, and a `cert` and `key` that it has signed for both loopback and clients.
pub(super) fn write_certificates(scratch: &Scratch) {
    let authority = Authority::new();
    let (cert, key) = authority.issue();
    for (name, pem) in [("ca", authority.pem()), ("cert", cert), ("key", key)] {
        scratch.write(name, pem);
    }
}

const FROM_FILES: &str =
    "RUNTIME_ROOT=~data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_WATCH_ROOT=false";

fn with_rules() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("data/ratelimit/config/rules.yaml", file("- { key: user, 2/y }"));
    scratch
}

async fn ask_about_ann(channel: Channel) -> String {
    summary(&ask_over(channel, request("user=ann")).await.unwrap())
}

#[tokio::test]
async fn it_serves_envoy_alone_and_warns_of_what_it_ignores() {
    let (scratch, metrics) = (with_rules(), format!("127.0.0.1:{}", free_port()));
    let more = format!(
        "USE_PROMETHEUS=true PROMETHEUS_ADDR={metrics} USE_STATSD=false SHADOW_MODE=T LOG_LEVEL=debug \
         REDIS_PERSECOND_AUTH=secret REDIS_PORT=tcp://10.0.0.1:6379 REDIS_SERVICE_HOST=10.0.0.1 HOME=/"
    );
    let daemon = try_stand_in(&scratch, &format!("{FROM_FILES} {more}")).unwrap();
    for expected in ["OK 1/2", "OK 0/2", "OK 0/2!"] {
        assert_eq!(ask_about_ann(daemon.rpc().0).await, expected);
    }
    assert_has(&http_get(&daemon.http, "/healthcheck", "").await, "200 OK");
    assert_has(&http_get(&metrics, "/metrics", "").await, "limiterd_envoy_rule_hits_total");
    assert_refused(daemon.rpc().stub().allow(ask("", "key")).await, tonic::Code::Unimplemented, "");
    assert_eq!(
        [daemon.check("default", "").await.status, daemon.post(ALLOW, JSON, "{}").await.status],
        [404, 404]
    );

    let log = daemon.log();
    let ignored: Vec<_> = log
        .lines()
        .filter_map(|it| it.strip_suffix(" has no effect here")?.rsplit(' ').next())
        .collect();
    assert_eq!(ignored, ["LOG_LEVEL", "REDIS_PERSECOND_AUTH"]);
    assert!(log.contains("anyone who can reach") && !log.contains("secret"), "{log}");
}

#[tokio::test]
async fn every_variable_that_the_manual_calls_unsupported_gets_a_warning() {
    let rows = include_str!("../../../docs/envoy-settings.md")
        .lines()
        .filter(|it| it.contains("| not supported"));
    let names: Vec<_> = rows
        .flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2))
        .map(|name| name.replace('*', "ANY"))
        .collect();
    assert!(names.len() > 20);
    let daemon =
        try_stand_in(&with_rules(), &format!("{FROM_FILES} {}=1", names.join("=1 "))).unwrap();
    for name in names {
        assert_eq!(daemon.log().matches(&format!(" {name} has no effect")).count(), 1, "{name}");
    }
}

#[tokio::test]
async fn grpc_has_mutual_tls_and_the_plain_port_only_health() {
    let scratch = with_rules();
    write_certificates(&scratch);
    let tls = "GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=~cert GRPC_SERVER_TLS_KEY=~key GRPC_CLIENT_TLS_CACERT=~ca";
    let daemon = try_stand_in(&scratch, &format!("{FROM_FILES} {tls}")).unwrap();
    let read = |name| std::fs::read(scratch.path(name)).unwrap();
    let channel = |tls| {
        Endpoint::from_shared(format!("https://{}", daemon.address))
            .unwrap()
            .tls_config(tls)
            .unwrap()
            .connect_lazy()
    };
    let trusting = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("ca")));
    assert!(ask_over(channel(trusting.clone()), request("user=ann")).await.is_err());
    assert_eq!(
        ask_about_ann(channel(trusting.identity(Identity::from_pem(read("cert"), read("key")))))
            .await,
        "OK 1/2"
    );
    assert_has(&http_get(&daemon.http, "/healthcheck", "").await, "200 OK");
    assert_eq!(daemon.post("/json", "", "{}").await.status, 404);
}

#[test]
fn a_variable_that_cannot_be_honoured_stops_the_start() {
    for (variables, said) in [
        ("SHADOW_MODE=yes", "SHADOW_MODE must be true or false"),
        ("BACKEND_TYPE=memcache", "BACKEND_TYPE must be redis"),
        ("GRPC_SERVER_USE_TLS=true", "needs GRPC_SERVER_TLS_CERT"),
        ("GRPC_PORT=tcp://10.0.0.1:80", "GRPC_PORT must be a port's number"),
        ("LOG_FORMAT=xml REDIS_URL=cache:1 REDIS_AUTH=secret", "--log-format"),
    ] {
        let log = try_stand_in(&with_rules(), &format!("{FROM_FILES} {variables}")).err().unwrap();
        assert!(log.contains(said) && !log.contains("secret"), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_share_a_redis_that_may_evict() {
    let (scratch, store) = (with_rules(), Redis::start("maxmemory-policy allkeys-lru").await);
    store.ask::<()>("ACL SETUSER ann on >p@ss:/word ~gw* &* +@all");
    let redis = format!(
        "REDIS_SOCKET_TYPE=tcp REDIS_URL={} REDIS_AUTH=ann:p@ss:/word CACHE_KEY_PREFIX=gw",
        store.address()
    );
    let daemons =
        [(); 2].map(|()| try_stand_in(&scratch, &format!("{FROM_FILES} {redis}")).unwrap());
    for (daemon, expected) in daemons.iter().cycle().zip(["OK 1/2", "OK 0/2", "OVER_LIMIT 0/2!"]) {
        assert_eq!(ask_about_ann(daemon.rpc().0).await, expected);
        assert!(daemon.log().contains("noeviction") && !daemon.log().contains("word"));
    }
}
