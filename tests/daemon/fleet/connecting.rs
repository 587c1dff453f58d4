use super::{acl_of, config, is_backed, recovers, sentinel};
use crate::support::*;

const MANUAL: &str = include_str!("../../../docs/fleet.md");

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
        ("redis+unix://:hunter2@redis.sock", "redis+unix:///PATH"),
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
    let config = format!("requirepass hunter2/@\n{}", acl_of(MANUAL));
    let (server, scratch) = (Redis::start(&config).await, Scratch::new());
    let url = |login: &str| format!("redis://{login}@{}/3", server.address());
    let password_file = scratch.write("password", "\u{feff}hunter2\r\n  \r\n");
    let padded = scratch.write("padded", "hunter2 \n");
    let logs = [
        is_backed(&["--store", &url("limiterd:hunter2")]).await,
        is_backed(&["--store", &url(":hunter2%2F%40")]).await,
        is_backed(&["--store", &url("limiterd"), "--store-password-file", &password_file]).await,
        Daemon::refusal(&["--store", &url("limiterd:hunter2-wrong")]),
        Daemon::refusal(&["--store", &url("limiterd"), "--store-password-file", &padded]),
    ];
    assert_has(&logs[3].to_lowercase(), "password");
    assert_has(&logs[4], "spaces around the password");
    assert!(!logs.concat().contains("hunter2"), "{logs:?}");
    assert!(!logs[..3].concat().contains("WARN"), "{logs:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_may_evict_keys_is_refused_unless_that_is_accepted() {
    let (server, scratch) = (Redis::start("maxmemory-policy volatile-lru").await, Scratch::new());
    let log = Daemon::refusal(&["--store", &server.url(), "--config", &config(&scratch, 5)]);
    assert_has(&log, "maxmemory-policy volatile-lru");
    assert_has(&log, "--store-may-evict");
    is_backed(&["--store", &server.url(), "--store-may-evict"]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_plain_url_works_on_a_cluster() {
    let store = Deployment::cluster().await;
    is_backed(&["--store", &store.servers[0].url()]).await;
    assert!(store.servers.iter().all(|node| !node.usage_keys().is_empty()));

    store.servers[0].ask::<()>("ACL SETUSER default -info");
    is_backed(&["--store", &store.servers[0].url()]).await;
    store.servers[1].ask::<()>("ACL SETUSER default -cluster");
    assert_has(&Daemon::refusal(&["--store", &store.servers[1].url()]), "CLUSTER SLOTS");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_sentinel_that_names_an_old_primary_is_overruled() {
    let (old, new, dead) = (Redis::start("").await, Redis::start("").await, free_port());
    // By a primary that does not answer, by a majority, and by the epoch of a failover.
    for opinions in [
        &[(dead, 0), (new.port, 0)][..],
        &[(old.port, 0), (new.port, 0), (new.port, 0)],
        &[(old.port, 0), (old.port, 0), (new.port, 1)],
    ] {
        let mut sentinels = Vec::new();
        for (primary, epoch) in opinions {
            sentinels
                .push(sentinel(*primary, &format!("sentinel config-epoch main {epoch}")).await);
        }
        let hosts: Vec<_> = sentinels.iter().map(Redis::address).collect();
        new.ask::<()>("FLUSHALL");
        is_backed(&["--store", &format!("redis+sentinel://{}/main", hosts.join(","))]).await;
        assert_eq!((old.usage_keys().len(), new.usage_keys().len()), (0, 20), "{opinions:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_plus_in_a_sentinels_password_is_a_plus() {
    let primary = Redis::start("").await;
    let sentinel = sentinel(primary.port, "requirepass a+b&c").await;
    let url = format!("redis+sentinel://{}/main?sentinel_password=a+b%26c", sentinel.address());
    is_backed(&["--store", &url]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_is_rotated_without_a_restart() {
    let (server, scratch) = (Redis::start("user app on >first ~* +@all").await, Scratch::new());
    let (url, file) =
        (format!("redis://app@{}", server.address()), scratch.write("password", "first"));
    let limits = config(&scratch, 5);
    let daemon =
        Daemon::start(&["--store", &url, "--store-password-file", &file, "--config", &limits]);
    daemon.reload("store_credentials", true, || _ = scratch.write("password", "second\n")).await;
    daemon.reload("store_credentials", false, || std::fs::remove_file(&file).unwrap()).await;
    server.ask::<()>("ACL SETUSER app <first >second");
    assert!(server.ask::<u32>("CLIENT KILL USER app") > 0);
    recovers(&daemon.rpc()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_unix_socket_works_with_a_password_and_a_database() {
    let scratch = Scratch::new();
    let socket = scratch.path("redis socket");
    let server = Redis::start(&format!("unixsocket \"{socket}\"\n{}", acl_of(MANUAL))).await;
    eventually("it listens", async || std::fs::exists(&socket).unwrap()).await;
    is_backed(&["--store", &format!("redis+unix://limiterd:hunter2@{socket}?db=3")]).await;
    assert_has(&server.ask::<String>("INFO keyspace"), "db3:");
    is_backed(&["--store", &format!("unix://{socket}")]).await;
    assert_eq!(server.usage_keys().len(), 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_forbidden_command_is_named_at_the_start() {
    let (server, scratch, acl) = (Redis::start("").await, Scratch::new(), acl_of(MANUAL));
    let url = format!("redis://limiterd:hunter2@{}", server.address());
    let allowed = acl.split(" +").skip(1);
    for command in
        allowed.filter(|it| !["ping", "info", "select", "asking", "cluster|slots"].contains(it))
    {
        server.ask::<()>(&format!("ACL SETUSER {} -{command}", &acl["user ".len()..]));
        server.ask::<()>("FLUSHALL");
        let started =
            Daemon::try_start(limiterd(), &["--store", &url, "--config", &config(&scratch, 5)]);
        assert_eq!(started.is_err(), command == "time");
        let log = started.map_or_else(|log| format!("warn: {log}"), |it| it.log()).to_lowercase();
        let names_it =
            |line: &str| line.split(|it: char| !it.is_alphabetic()).any(|word| word == command);
        assert!(
            log.lines().any(|line| line.contains("warn") && names_it(line)),
            "{command}: {log}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_forbidden_command_fails_only_what_needs_it() {
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let daemon = store.daemon(&["--config", &config(&scratch, 5)]);
    store.servers[0].ask::<()>("ACL SETUSER default -rpush");
    let rpc = daemon.rpc();
    assert_refused(rpc.delete("deny").await, tonic::Code::Unavailable, "RPUSH");
    assert!(!rpc.allow(ask("deny", "key")).await.degraded);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_scan_only_what_needs_it_fails_and_top_outlasts_the_store() {
    let (mut server, scratch) = (Redis::start(&acl_of(MANUAL)).await, Scratch::new());
    let (url, path) =
        (format!("redis://limiterd:hunter2@{}", server.address()), config(&scratch, 0));
    let daemons = [(); 2].map(|()| Daemon::start(&["--store", &url, "--config", &path]));
    assert!(!daemons[1].rpc().allow(ask("deny", "abuser")).await.degraded);
    eventually("it reported", async || daemons[0].command("top").out.contains("abuser")).await;
    let other = scratch.write("other.toml", crate::config_file::policy("api", 1));
    assert_has(&daemons[0].command(&format!("diff {other}")).out, "an unknown number of keys");
    assert_has(&daemons[0].command("keys").err, "'scan'");
    assert!(!daemons[0].rpc().allow(ask("deny", "key")).await.degraded);
    server.ask::<()>("ACL SETUSER limiterd +scan");
    assert_eq!(daemons[0].command("keys").err, "");

    server.process.kill();
    let top = daemons[1].command("top");
    assert!(top.out.contains("abuser") && top.err.contains("one daemon alone") && top.code == 0);
    assert_eq!(daemons[1].command("export").code, 0);
}
