//! Opening a connection to a server: TCP, TLS or a Unix socket, and then logging in.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use itertools::Itertools;
use parking_lot::Mutex;
use redis::{InfoDict, RedisConnectionInfo};
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::connection::Connection;
use super::credentials::Credentials;
use super::url::{Address, Login, StoreUrl};

pub(super) struct Dialer {
    pub(super) url: StoreUrl,
    pub(super) credentials: Arc<Credentials>,
    /// The name that every server's certificate must hold, if the operator gave one.
    pub(super) tls_name: Option<String>,
    /// The names that a cluster gives beside its nodes' addresses.
    pub(super) hostnames: Mutex<HashMap<Address, String>>,
    /// The time that a server gets for anything but a decision, such as accepting a connection.
    pub(super) patience: Duration,
    /// Whether the operator accepts a server that may drop keys.
    pub(super) may_evict: bool,
}

/// What a server says of itself. An ACL user may not be allowed to ask, so each part is optional.
pub(super) struct ServerInfo(Option<InfoDict>);

impl ServerInfo {
    pub(super) fn get(&self, field: &str) -> Option<String> {
        self.0.as_ref()?.get(field)
    }
}

impl Dialer {
    /// Connects to a server that holds data.
    pub(super) async fn server(&self, address: &Address) -> anyhow::Result<Connection> {
        let from_file = self.credentials.current().password.clone();
        let looks_wrong = from_file.as_ref().is_some_and(|it| it.is_empty() || it.trim() != it);
        let password = from_file.or_else(|| self.url.login.password.clone());
        let login = Login { password, username: self.url.login.username.clone() };
        self.connect(address, &login, self.url.database).await.map_err(|error| {
            match looks_wrong && error.is::<redis::RedisError>() {
                true => {
                    error.context("the password file is empty, or has spaces around the password")
                }
                false => error,
            }
        })
    }

    /// Connects to a server that must not be a replica.
    pub(super) async fn primary(
        &self,
        address: &Address,
    ) -> anyhow::Result<(Connection, ServerInfo)> {
        let connection = self.server(address).await?;
        let info = self.info(&connection).await?;
        ensure!(info.get("role").is_none_or(|role| role == "master"), "it is a replica");
        Ok((connection, info))
    }

    pub(super) async fn info(&self, connection: &Connection) -> anyhow::Result<ServerInfo> {
        match connection.ask(&redis::cmd("INFO"), self.patience).await {
            Ok(info) => Ok(ServerInfo(Some(info))),
            Err(refusal) if matches!(refusal.code(), Some("NOPERM" | "ERR")) => {
                Ok(ServerInfo(None))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn connect(
        &self,
        address: &Address,
        login: &Login,
        database: i64,
    ) -> anyhow::Result<Connection> {
        let mut settings = RedisConnectionInfo::default().set_db(database).set_skip_set_lib_name();
        if let Some(username) = &login.username {
            settings = settings.set_username(username);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let connecting = async {
            match (address, self.credentials.current().tls.clone()) {
                (Address::Unix(path), _) => {
                    Connection::over(UnixStream::connect(path).await?, &settings).await
                }
                (Address::Tcp { host, port }, None) => {
                    Connection::over(tcp(host, *port).await?, &settings).await
                }
                (Address::Tcp { host, port }, Some(tls)) => {
                    let names = self.names_for(address, host);
                    Connection::over(secure(host, *port, tls.into(), names).await?, &settings).await
                }
            }
        };
        let timed = tokio::time::timeout(self.patience, connecting).await;
        timed.unwrap_or_else(|_| Err(anyhow!("no answer in {:?}", self.patience)))
    }

    /// The names that this server's certificate may hold, in the order in which to try them.
    ///
    /// Clusters and sentinels announce IP addresses, which certificates seldom hold. Such a server may
    /// show the name that is announced beside its address, or a name from the URL.
    fn names_for(&self, address: &Address, host: &str) -> Vec<String> {
        if let Some(name) = &self.tls_name {
            return vec![name.clone()];
        }
        let is_name = |host: &&str| host.parse::<IpAddr>().is_err();
        if is_name(&host) {
            return vec![host.into()];
        }
        let in_url = self.url.hosts.iter().filter_map(Address::host).filter(is_name);
        let hostname = self.hostnames.lock().get(address).cloned();
        hostname.as_deref().into_iter().chain([host]).chain(in_url).unique().map_into().collect()
    }
}

async fn tcp(host: &str, port: u16) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A handshake checks one name, so each of `names` gets its own until one fits.
async fn secure(
    host: &str,
    port: u16,
    tls: TlsConnector,
    names: Vec<String>,
) -> anyhow::Result<TlsStream<TcpStream>> {
    use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
    let mut mismatch = anyhow!("there is no name to check its certificate against");
    for name in names {
        let name = ServerName::try_from(name).context("TLS cannot check the server's name")?;
        let error = match tls.connect(name, tcp(host, port).await?).await {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let Some(rustls::Error::InvalidCertificate(
            NotValidForName | NotValidForNameContext { .. },
        )) = error.get_ref().and_then(|cause| cause.downcast_ref())
        else {
            return Err(error.into());
        };
        mismatch = anyhow!("{error}; --store-tls-name says which name to expect");
    }
    Err(mismatch)
}
