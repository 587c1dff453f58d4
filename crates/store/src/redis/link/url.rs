//! The value of `--store`. No message made here repeats it, since it may hold a password.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use url::Url;

const SCHEMES: &str = "redis://, redis+cluster://, redis+sentinel:// or redis+unix://; with rediss for TLS, or valkey for redis";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

#[derive(Clone)]
pub struct StoreUrl {
    pub(super) layout: Layout,
    pub(super) hosts: Vec<Address>,
    pub(super) tls: bool,
    pub(super) login: Login,
    pub(super) database: i64,
}

#[derive(Clone)]
pub(super) enum Layout {
    /// One server, which may yet turn out to be a node of a cluster.
    Single,
    Cluster,
    Sentinel {
        primary: String,
        login: Login,
    },
}

#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
}

impl StoreUrl {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (tls, kind) = match &*scheme.to_ascii_lowercase().replace("valkey", "redis") {
            "redis" => (false, Kind::Single),
            "rediss" => (true, Kind::Single),
            "redis+cluster" => (false, Kind::Cluster),
            "rediss+cluster" => (true, Kind::Cluster),
            "redis+sentinel" => (false, Kind::Sentinel),
            "rediss+sentinel" => (true, Kind::Sentinel),
            "redis+unix" | "unix" => (false, Kind::Unix),
            _ => bail!("it must start with {SCHEMES}"),
        };

        // A URL has one host, so the list is taken out and each host is parsed by itself.
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        ensure!(!tail.contains('@'), "a / or ? in the password must be percent-encoded");
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = Url::parse(&format!("redis://{user}@host{tail}")).context("it is not a URL")?;
        ensure!(url.fragment().is_none(), "a # in the password must be percent-encoded");

        let (mut sentinel_login, mut database) = (Login::default(), None);
        // Not `query_pairs`, which reads a web form and so takes a `+` for a space.
        for option in url.query().unwrap_or_default().split('&').filter(|it| !it.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            match (kind, name) {
                (Kind::Sentinel, "sentinel_username") => sentinel_login.username = decoded(value),
                (Kind::Sentinel, "sentinel_password") => sentinel_login.password = decoded(value),
                (Kind::Unix, "db") => database = Some(value),
                _ => bail!(
                    "the only options are a sentinel's sentinel_username and sentinel_password, \
                     and a Unix socket's db"
                ),
            }
        }

        let mut path = url.path().split('/').filter(|part| !part.is_empty());
        let (layout, hosts) = match kind {
            Kind::Unix => {
                let socket = decoded(url.path()).filter(|_| hosts.is_empty());
                let socket = socket.context("a socket's path must be whole: redis+unix:///PATH")?;
                (Layout::Single, vec![Address::Unix(socket.into())])
            }
            Kind::Cluster => (Layout::Cluster, addresses(hosts, 6379)?),
            Kind::Sentinel => {
                let primary = path.next().and_then(decoded).context("it must end in /MASTER")?;
                (Layout::Sentinel { primary, login: sentinel_login }, addresses(hosts, 26379)?)
            }
            Kind::Single if !hosts.contains(',') => (Layout::Single, addresses(hosts, 6379)?),
            Kind::Single => bail!("several hosts need redis+cluster:// or redis+sentinel://"),
        };
        let database = if kind == Kind::Unix { database } else { path.next() };
        let database =
            database.map_or(Ok(0), str::parse).context("the database must be a number")?;
        let login =
            Login { username: decoded(url.username()), password: url.password().and_then(decoded) };
        Ok(Self { layout, hosts, tls, login, database })
    }
}

/// What the scheme says.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Single,
    Cluster,
    Sentinel,
    Unix,
}

fn addresses(hosts: &str, default_port: u16) -> anyhow::Result<Vec<Address>> {
    let address = |host| {
        let url = Url::parse(&format!("redis://{host}")).ok()?;
        let host = url.host_str()?.trim_matches(['[', ']']).into();
        Some(Address::Tcp { host, port: url.port().unwrap_or(default_port) })
    };
    hosts.split(',').map(address).collect::<Option<_>>().context("each host must be HOST:PORT")
}

fn decoded(part: &str) -> Option<String> {
    Some(percent_decode_str(part).decode_utf8_lossy().into_owned()).filter(|it| !it.is_empty())
}

impl Address {
    pub(super) fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp { host, .. } => Some(host),
            Self::Unix(_) => None,
        }
    }

    /// The node that the server at this address has named. An empty `host` means the server's own.
    pub(super) fn announcing(&self, host: &str, port: u16) -> Self {
        let host = if host.is_empty() { self.host().unwrap_or("localhost") } else { host };
        Self::Tcp { host: host.into(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// The hosts alone.
impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hosts.iter().format(",").fmt(f)
    }
}
