//! A real server, for the unit tests that run the scripts.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use limiter_core::{Limiter, Options};
use redis::FromRedisValue;

use super::{CredentialFiles, Credentials, LinkOptions, Redis, StoreClock, StoreUrl};

pub(super) struct Server {
    process: Child,
    url: String,
    _folder: tempfile::TempDir,
}

impl Server {
    pub(super) async fn start(program: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let mut command = Command::new(program);
        command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket);
        let process = command.current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
        let server = Self { process, url: format!("unix://{}", socket.display()), _folder: folder };
        let listening = async {
            while tokio::net::UnixStream::connect(&socket).await.is_err() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), listening).await.unwrap();
        server
    }

    pub(super) async fn connect(&self) -> Redis {
        let url = StoreUrl::parse(&self.url).unwrap();
        let credentials = Arc::new(Credentials::new(CredentialFiles::default(), &url).unwrap());
        let timeout = Duration::from_millis(100);
        let options = LinkOptions { url, credentials, tls_name: None, timeout, may_evict: false };
        let limiter = Arc::new(Limiter::with_options(Options::default()));
        let redis = Redis::new(options, "test", StoreClock::default().into(), limiter).unwrap();
        redis.link.open(&redis.names).await.1.unwrap();
        redis
    }

    /// A way to send it commands.
    pub(super) fn client(&self) -> Client {
        Client(redis::Client::open(&*self.url).unwrap().get_connection().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub(super) struct Client(redis::Connection);

impl Client {
    pub(super) fn ask<T: FromRedisValue>(&mut self, command: &str, key: &str) -> T {
        redis::cmd(command).arg(key).query(&mut self.0).unwrap()
    }
}
