use crate::support::*;

async fn is_backed(flags: &[&str]) -> String {
    let daemon = Daemon::start(&[flags, &["--store-timeout", "5s"]].concat());
    assert!(!daemon.rpc().allow(ask("", "key")).await.degraded);
    daemon.stop().await
}

#[test]
fn a_bad_url_is_explained_and_never_repeated() {
    for (url, cause) in [
        ("http://:hunter2@127.0.0.1", "must start with redis://"),
        ("hunter2", "must start with redis://"),
        ("redis://:hunter2@127.0.0.1:port", "HOST:PORT"),
        ("redis://:hunter2/x@127.0.0.1", "percent-encoded"),
        ("redis://:hunter2@127.0.0.1:1,127.0.0.1:2", "several hosts"),
        ("redis+sentinel://:hunter2@127.0.0.1", "/MASTER"),
        ("redis://127.0.0.1/hunter2", "database"),
        ("redis://127.0.0.1?password=hunter2", "options"),
    ] {
        let log = Daemon::refusal(&["--store", url]);
        assert_has(&log, cause);
        assert!(!log.contains("hunter2"), "{log}");
    }
    let help = limiterd()
        .args(["serve", "--help"])
        .env("LIMITERD_STORE", "redis://:hunter2@127.0.0.1")
        .output();
    assert!(!String::from_utf8(help.unwrap().stdout).unwrap().contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn passwords_and_acl_users_work_and_stay_out_of_the_log() {
    let manual = include_str!("../../../docs/fleet.md");
    let least_rights = manual.lines().find(|line| line.starts_with("user limiterd ")).unwrap();
    let config = format!("requirepass hunter2/@\n{}", least_rights.replace("PASSWORD", "hunter2"));
    let (server, scratch) = (Redis::start(&config).await, Scratch::new());
    let url = |login: &str| format!("redis://{login}@{}/3", server.address());
    let password_file = scratch.write("password", "\u{feff}hunter2\r\n");
    let logs = [
        is_backed(&["--store", &url("limiterd:hunter2")]).await,
        is_backed(&["--store", &url(":hunter2%2F%40")]).await,
        is_backed(&["--store", &url("limiterd"), "--store-password-file", &password_file]).await,
        Daemon::refusal(&["--store", &url("limiterd:hunter2-wrong")]),
    ];
    assert_has(&logs[3].to_lowercase(), "password");
    assert!(!logs.concat().contains("hunter2"), "{logs:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_is_verified() {
    let (scratch, authority, port) = (Scratch::new(), Authority::new(), free_port());
    let (cert, key) = authority.issue();
    let (cert, key) = (scratch.write("cert", cert), scratch.write("key", key));
    let _server = Redis::start(&format!(
        "tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-auth-clients no"
    ))
    .await;
    let url = format!("rediss://127.0.0.1:{port}");
    is_backed(&["--store", &url, "--store-ca", &scratch.write("ca", authority.pem())]).await;
    let stranger = scratch.write("stranger", Authority::new().pem());
    assert_has(&Daemon::refusal(&["--store", &url, "--store-ca", &stranger]), "certificate");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_eviction_policy_that_drops_keys_is_warned_of() {
    for (policy, warns) in [("volatile-lru", true), ("noeviction", false)] {
        let server = Redis::start(&format!("maxmemory-policy {policy}")).await;
        assert_eq!(
            is_backed(&["--store", &server.url()]).await.contains("can drop live keys"),
            warns
        );
    }
}
