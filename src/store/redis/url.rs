//! The value of `--store`. No message made here repeats it, since it may hold a password.

use std::fmt;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

const SCHEMES: &str = "redis://, redis+cluster:// or redis+sentinel://, or rediss for TLS";

pub(super) type Address = (String, u16);

#[derive(Clone)]
pub(crate) struct StoreUrl {
    pub(super) layout: Layout,
    pub(super) hosts: Vec<Address>,
    pub(super) tls: bool,
    pub(super) login: Login,
    pub(super) database: i64,
}

#[derive(Clone)]
pub(super) enum Layout {
    Single,
    Cluster,
    Sentinel { master: String, login: Login },
}

#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
}

impl StoreUrl {
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (transport, layout) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let known = matches!(transport, "redis" | "rediss")
            && matches!(layout, "" | "cluster" | "sentinel");
        ensure!(known, "it must start with {SCHEMES}");

        // A URL has one host, so the list is taken out and each host is parsed by itself.
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        ensure!(!tail.contains('@'), "a / or ? in the password must be percent-encoded");
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = Url::parse(&format!("redis://{user}@host{tail}")).context("it is not a URL")?;
        ensure!(url.fragment().is_none(), "a # in the password must be percent-encoded");
        let default_port = if layout == "sentinel" { 26379 } else { 6379 };
        let hosts = hosts.split(',').map(|host| address(host, default_port));
        let hosts: Vec<_> = hosts.collect::<Option<_>>().context("each host must be HOST:PORT")?;

        let mut sentinel_login = Login::default();
        for (name, value) in url.query_pairs() {
            match (layout, &*name) {
                ("sentinel", "sentinel_username") => sentinel_login.username = Some(value.into()),
                ("sentinel", "sentinel_password") => sentinel_login.password = Some(value.into()),
                _ => bail!(
                    "the only options are a sentinel's sentinel_username and sentinel_password"
                ),
            }
        }
        let mut path = url.path().split('/').filter(|part| !part.is_empty());
        let layout = match layout {
            "cluster" => Layout::Cluster,
            "sentinel" => {
                let master = path.next().and_then(decoded).context("it must end in /MASTER")?;
                Layout::Sentinel { master, login: sentinel_login }
            }
            _ if hosts.len() == 1 => Layout::Single,
            _ => bail!("several hosts need redis+cluster:// or redis+sentinel://"),
        };
        let database =
            path.next().map_or(Ok(0), str::parse).context("the database must be a number")?;
        let login =
            Login { username: decoded(url.username()), password: url.password().and_then(decoded) };
        Ok(Self { layout, hosts, tls: transport == "rediss", login, database })
    }

    pub(crate) fn with_password(mut self, password: String) -> Self {
        self.login.password = Some(password);
        self
    }
}

fn address(host: &str, default_port: u16) -> Option<Address> {
    let url = Url::parse(&format!("redis://{host}")).ok()?;
    Some((url.host_str()?.trim_matches(['[', ']']).into(), url.port().unwrap_or(default_port)))
}

fn decoded(part: &str) -> Option<String> {
    Some(percent_decode_str(part).decode_utf8_lossy().into_owned()).filter(|it| !it.is_empty())
}

/// The hosts alone.
impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> =
            self.hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        f.write_str(&hosts.join(","))
    }
}
