use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::*;

/// Under the 10 s after which an idle socket is closed anyway.
const PROMPTLY: Duration = Duration::from_secs(5);

#[tokio::test]
async fn idle_sockets_do_not_stall_a_probe() {
    let (daemon, mut crowd) = (Daemon::start(&[]), Vec::new());
    let address = daemon.metrics_address();
    let probe = async {
        for said in ["", "GET /hea"].repeat(150) {
            let mut stream = TcpStream::connect(&address).await.unwrap();
            stream.write_all(said.as_bytes()).await.unwrap();
            crowd.push(stream);
        }
        [daemon.get("/healthz").await, daemon.get("/metrics").await]
    };
    for answer in timeout(PROMPTLY, probe).await.expect("the probe was kept waiting") {
        assert_has(&answer, "200 OK");
    }
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "other systems cap a backlog at 128")]
async fn both_ports_queue_a_crowd_of_new_connections() {
    let daemon = Daemon::start(&[]);
    daemon.process.freeze().await;
    for address in [daemon.address.clone(), daemon.metrics_address()] {
        for _ in 0..500 {
            // A closed connection keeps its place in the queue.
            timeout(PROMPTLY, TcpStream::connect(&address)).await.expect("it is full").unwrap();
        }
    }
}

#[tokio::test]
async fn a_daemon_with_a_shutdown_delay_is_not_ready_but_still_answers() {
    let daemon = Daemon::start(&["--shutdown-delay", "1h"]);
    daemon.process.signal("TERM");
    eventually("it is not ready", async || daemon.get("/readyz").await.contains("503")).await;
    assert!(daemon.rpc().allow(ask("", "key")).await.allowed());
}

#[tokio::test]
async fn a_port_alone_means_both_families() {
    let daemon = Daemon::start(&["--listen", ":0", "--no-auth"]);
    let port = daemon.port();
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    for host in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("[::1]")) {
        assert!(Rpc::to(&format!("{host}:{port}")).allow(ask("", "key")).await.allowed());
    }
}
