//! Rules by xDS, from go-control-plane's own server in `tests/interop/control-plane`.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::stand_in::{try_stand_in, write_certificates};
use super::*;

struct ControlPlane {
    process: Process,
    output: String,
}

impl ControlPlane {
    fn start(address: &str, scratch: &Scratch) -> Self {
        let (mut command, output) = (Command::new("control-plane"), scratch.path("acks"));
        command
            .args([address, &scratch.path("")])
            .stdin(Stdio::piped())
            .stdout(File::create(&output).unwrap());
        Self { process: Process::spawn(&mut command), output }
    }

    /// Publishes a snapshot, and waits for the `reply` to it.
    async fn publish(&mut self, version: u32, configs: Value, reply: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{version} {configs}").unwrap();
        eventually(reply, async || {
            fs::read_to_string(&self.output).unwrap().lines().any(|it| it.starts_with(reply))
        })
        .await;
    }
}

/// A day's limit, which a log keeps for a whole day from each request.
fn rules(limit: u32) -> Value {
    let policy = json!({ "unit": "DAY", "requests_per_unit": limit, "name": "usual" });
    let own = json!({ "unit": "DAY", "requests_per_unit": 50, "replaces": [{ "name": "usual" }] });
    json!([{ "name": "listener", "domain": "test", "descriptors": [
        { "key": "route", "value": "api", "descriptors": [{ "key": "user", "rate_limit": policy, "detailed_metric": true }] },
        { "key": "partner", "rate_limit": own },
        { "key": "staff", "rate_limit": { "unlimited": true } },
        { "key": "trial", "rate_limit": { "unit": "DAY" }, "shadow_mode": true },
    ] }])
}

#[tokio::test]
#[ignore = "needs control-plane, which tests/interop/run builds"]
async fn snapshots_are_acknowledged_or_rejected_and_usage_outlasts_them_all() {
    let (scratch, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
    write_certificates(&scratch);
    let variables = format!(
        "CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL={address} CONFIG_GRPC_XDS_NODE_ID=gateway \
         CONFIG_GRPC_XDS_SERVER_USE_TLS=true CONFIG_GRPC_XDS_SERVER_TLS_CACERT=~ca CONFIG_GRPC_XDS_CLIENT_TLS_CERT=~cert \
         CONFIG_GRPC_XDS_CLIENT_TLS_KEY=~key LIMITERD_ENVOY_STRATEGY=sliding-window-log"
    );
    let gateway = Gateway { daemon: try_stand_in(&scratch, &variables).unwrap(), scratch };
    let (health, ann) =
        (async || http_get(&gateway.daemon.http, "/healthcheck", "").await, "route=api user=ann");
    assert_has(&health().await, "503");
    assert_refused(
        gateway.send(request(ann)).await,
        tonic::Code::Unavailable,
        "no rules have come",
    );

    let mut plane = ControlPlane::start(&address, &gateway.scratch);
    plane.publish(1, rules(3), "ACK 1").await;
    assert_has(&health().await, "200 OK");
    let others = format!("{ann} | partner=a | staff=a | trial=a");
    gateway.expect(&[(ann, "OK 2/3"), (&others, "OK 0/none 49/50 4294967295/none 0/0")]).await;
    plane.publish(2, rules(10), "ACK 2").await;
    gateway.expect(&[(ann, "OK 8/10")]).await;

    let bad = json!([{ "name": "bad", "domain": "test", "descriptors": [{ "key": "user", "rate_limit": {} }] }]);
    plane.publish(3, bad, "NACK, still at 2: resource bad: bad unit").await;
    gateway.expect(&[(ann, "OK 7/10")]).await;
    assert_eq!(gateway.daemon.metric("reload_failing{file=\"envoy_xds\"}").await, 1.0);
    plane.publish(4, json!([]), "ACK 4").await;
    gateway.expect(&[(ann, "OK 0/none")]).await;
    plane.publish(5, rules(10), "ACK 5").await;
    gateway.expect(&[(ann, "OK 6/10")]).await;

    // One that has restarted may use a version again.
    drop(plane);
    gateway.expect(&[(ann, "OK 5/10")]).await;
    ControlPlane::start(&address, &gateway.scratch).publish(5, rules(20), "ACK 5").await;
    gateway.expect(&[(ann, "OK 14/20")]).await;
    let log = gateway.daemon.log();
    assert!(
        log.matches("rejected version").count() == 1 && !log.contains("does not know"),
        "{log}"
    );
}

#[tokio::test]
async fn a_forced_start_limits_nothing_until_rules_come() {
    let away =
        format!("CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=127.0.0.1:{}", free_port());
    for (more, health) in [("", "200 OK"), ("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true", "503")]
    {
        let daemon = try_stand_in(
            &Scratch::new(),
            &format!("{away} FORCE_START_WITHOUT_INITIAL_CONFIG=true {more}"),
        )
        .unwrap();
        assert_has(&http_get(&daemon.http, "/healthcheck", "").await, health);
        assert_eq!(ask_over(daemon.rpc().0, request("user=ann")).await.is_ok(), more.is_empty());
        daemon.logged("cannot follow the control plane").await;
    }
}
