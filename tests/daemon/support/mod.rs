//! Starting daemons and servers, and talking to them.

mod billing;
mod certificates;
mod daemon;
mod imitation;
mod raw;
mod redis;
mod relay;
mod rpc;
mod waiting;
mod web;

use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) use billing::settlement;
pub(crate) use certificates::Authority;
pub(crate) use daemon::{
    Daemon, Finished, example, limiterd, released_limiterd, run, run_with_input,
};
pub(crate) use imitation::{imitate, script_keys};
pub(crate) use raw::*;
pub(crate) use relay::Relay;
pub(crate) use rpc::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
pub(crate) use waiting::*;
pub(crate) use web::*;

pub(crate) use self::redis::{Deployment, Redis};

/// A deadline that a busy test machine does not miss.
pub(crate) const PATIENCE: Duration = Duration::from_secs(40);

/// Waits for something that another process does in its own time.
pub(crate) async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    within(PATIENCE, what, holds).await;
}

/// Waits for something that the manual promises within a second.
pub(crate) async fn within_a_second(what: &str, holds: impl AsyncFnMut() -> bool) {
    within(Duration::from_secs(1), what, holds).await;
}

/// It fails only on a check that began after the deadline, so a slow check is no fault.
pub(crate) async fn within(time: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + time;
    loop {
        let is_late = Instant::now() > deadline;
        if holds().await {
            return;
        }
        assert!(!is_late, "it did not come about within {time:?} that {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The library that gives a program another time of day.
pub(crate) fn libfaketime() -> String {
    std::env::var("LIBFAKETIME").expect("LIBFAKETIME must be the path of libfaketime.so.1")
}

/// The value of one series on a `page` of metrics, if it is there.
pub(crate) fn series(page: &str, series: &str) -> Option<f64> {
    let start = format!("limiterd_{series} ");
    page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub(crate) struct Scratch(tempfile::TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = PathBuf::from(self.path(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self.path(name)
    }
}

/// A child that is killed when dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())),
        )
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends SIGSTOP, and waits for it: each thread runs on until the signal reaches it.
    pub(crate) async fn freeze(&self) {
        self.signal("STOP");
        let stopped = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") T "))
        };
        let threads = || std::fs::read_dir(format!("/proc/{}/task", self.0.id()));
        eventually("it froze", async || threads().into_iter().flatten().flatten().all(stopped))
            .await;
    }

    pub(crate) fn kill(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A loopback port for a server that cannot pick its own. It is below the range that the system
/// hands out, so nothing takes it in the meantime.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let start = 20_000 + (std::process::id() % 100) as u16 * 100;
    let mut candidates = std::iter::repeat_with(|| start + TAKEN.fetch_add(1, Relaxed));
    candidates.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The whole response, status line first; empty if nothing listens.
pub(crate) async fn http_get(address: &str, path: &str, headers: impl AsRef<[u8]>) -> String {
    let Ok(mut stream) = tokio::net::TcpStream::connect(address).await else {
        return String::new();
    };
    let start = format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n");
    let mut response = String::new();
    _ = stream.write_all(&[start.as_bytes(), headers.as_ref(), b"\r\n"].concat()).await;
    _ = stream.read_to_string(&mut response).await;
    response
}
