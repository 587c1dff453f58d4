use super::{config, is_backed, recovers, sentinel};
use crate::support::*;

/// The files that one authority has issued.
struct Issued {
    scratch: Scratch,
    authority: Authority,
    ca: String,
}

impl Issued {
    fn new() -> Self {
        let (scratch, authority) = (Scratch::new(), Authority::new());
        Self { ca: scratch.write("ca", authority.pem()), scratch, authority }
    }

    /// The paths of a certificate for `name`, and of its key.
    fn pair(&self, name: &str) -> (String, String) {
        let ((cert, key), file) = (self.authority.issue_for(name), free_port());
        (
            self.scratch.write(&format!("{file}.pem"), cert),
            self.scratch.write(&format!("{file}.key"), key),
        )
    }

    /// A port, and the config for a server that answers there with a certificate for `name`.
    fn server(&self, name: &str) -> (u16, String) {
        let ((cert, key), port, ca) = (self.pair(name), free_port(), &self.ca);
        let files = format!("tls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {ca}");
        (port, format!("tls-port {port}\n{files}\ntls-auth-clients no\ntls-replication yes\n"))
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_certificate_must_be_trusted_and_hold_the_servers_name() {
    let issued = Issued::new();
    let (port, config) = issued.server("localhost");
    let _server = Redis::start(&config).await;
    let [by_name, by_address] =
        ["localhost", "127.0.0.1"].map(|host| format!("rediss://{host}:{port}"));
    is_backed(&["--store", &by_name, "--store-ca", &issued.ca]).await;
    assert_has(
        &Daemon::refusal(&["--store", &by_name, "--store-ca", &Issued::new().ca]),
        "certificate",
    );

    let flags = ["--store", &by_address, "--store-ca", &issued.ca];
    assert_has(&Daemon::refusal(&flags), "--store-tls-name");
    is_backed(&[&flags[..], &["--store-tls-name", "localhost"]].concat()).await;
    assert_has(
        &Daemon::refusal(&[&flags[..], &["--store-tls-name", "other"]].concat()),
        "certificate",
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_announces_addresses_and_its_certificates_hold_names() {
    let issued = Issued::new();
    let nodes = ["localhost", "localhost", "node.example"].map(|name| issued.server(name));
    let mut configs = nodes.each_ref().map(|(_, config)| format!("{config}tls-cluster yes\n"));
    configs[2] += "cluster-announce-hostname node.example";
    let store = Deployment::cluster_of(configs.each_ref().map(String::as_str)).await;
    let slots = || format!("{:?}", store.servers[0].ask::<redis::Value>("CLUSTER SLOTS"));
    eventually("the name has spread", async || slots().contains("node.example")).await;
    let url = format!("rediss+cluster://localhost:{}", nodes[0].0);
    is_backed(&["--store", &url, "--store-ca", &issued.ca]).await;
    assert!(store.servers.iter().all(|node| !node.usage_keys().is_empty()));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_sentinel_announces_an_address_and_the_certificate_holds_a_name() {
    let issued = Issued::new();
    for (name, is_accepted) in [("localhost", true), ("stranger.example", false)] {
        let [(primary, own), (port, sentinels)] = [name, "localhost"].map(|it| issued.server(it));
        let _servers = (Redis::start(&own).await, sentinel(primary, &sentinels).await);
        let url = format!("rediss+sentinel://localhost:{port}/main");
        let flags = ["--store", &url, "--store-ca", &issued.ca];
        match is_accepted {
            true => _ = is_backed(&flags).await,
            false => assert_has(&Daemon::refusal(&flags), "certificate"),
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_certificate_and_the_ca_are_rotated_without_a_restart() {
    let (first, second, scratch) = (Issued::new(), Issued::new(), Scratch::new());
    let (port, tls) = first.server("localhost");
    let server = Redis::start(&format!("{tls}tls-auth-clients yes")).await;
    let (url, (cert, key)) = (format!("rediss://localhost:{port}"), first.pair("client"));
    let without = ["--store", &url, "--store-ca", &first.ca];
    assert_has(&Daemon::refusal(&without), "cannot use the store");
    let identity = ["--store-cert", &cert, "--store-key", &key];
    assert_has(&Daemon::refusal(&[&["--store", &server.url()][..], &identity].concat()), "rediss");
    let daemon =
        Daemon::start(&[&without[..], &identity, &["--config", &config(&scratch, 5)]].concat());
    recovers(&daemon.rpc()).await;

    let ((server_cert, server_key), (new_cert, new_key)) =
        (second.pair("localhost"), second.pair("client"));
    let files = format!(
        "tls-cert-file {server_cert} tls-key-file {server_key} tls-ca-cert-file {}",
        second.ca
    );
    server.ask::<()>(&format!("CONFIG SET {files}"));
    server.ask::<()>("CLIENT KILL TYPE normal");
    within_a_second("it was locked out", async || daemon.metric("store_up").await == 0.0).await;
    let rotate = || {
        for (from, to) in [(&second.ca, &first.ca), (&new_cert, &cert), (&new_key, &key)] {
            std::fs::copy(from, to).unwrap();
        }
    };
    daemon.reload("store_credentials", true, rotate).await;
    recovers(&daemon.rpc()).await;
}
