//! A real server, for the unit tests that run the scripts.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use redis::FromRedisValue;

use super::link::Link;
use super::names::Names;
use super::{CredentialFiles, Credentials, LinkOptions, StoreUrl};

pub(crate) struct Server {
    process: Child,
    pub(crate) url: String,
    _folder: tempfile::TempDir,
}

impl Server {
    pub(crate) async fn start(program: &str) -> Self {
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

    pub(super) async fn link(&self) -> Link {
        let url = StoreUrl::parse(&self.url).unwrap();
        let credentials = Arc::new(Credentials::new(CredentialFiles::default(), &url).unwrap());
        let timeout = Duration::from_millis(100);
        let options = LinkOptions { url, credentials, tls_name: None, timeout };
        let link = Link::new(options, Arc::default());
        link.open(&Names::new("test").unwrap()).await.1.unwrap();
        link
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
