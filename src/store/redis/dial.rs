//! Connecting to servers, and finding out which are the masters.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, InfoDict, IntoConnectionInfo};
use redis::{RedisConnectionInfo, TlsCertificates, Value, from_redis_value_ref};

use super::names::SLOTS;
use super::url::{Address, Layout, Login, StoreUrl};

/// The slots that each master serves.
pub(super) type Masters = Vec<(RangeInclusive<usize>, Address)>;

pub(super) struct Dialer {
    pub(super) url: StoreUrl,
    pub(super) ca: Option<Vec<u8>>,
    /// The time that a server gets to accept a connection, or to answer about its layout.
    pub(super) patience: Duration,
}

/// The sentinel or cluster node that last told the layout.
pub(super) type LayoutSource = Option<(Address, MultiplexedConnection)>;

impl Dialer {
    pub(super) async fn in_time<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let timed = tokio::time::timeout(self.patience, work).await;
        timed.unwrap_or_else(|_| Err(anyhow!("no answer in {:?}", self.patience)))
    }

    /// Connects to a master, and returns its eviction policy too, if it will tell.
    pub(super) async fn master(
        &self,
        address: &Address,
    ) -> anyhow::Result<(MultiplexedConnection, Option<String>)> {
        self.in_time(async {
            let mut connection = self.connect(address, &self.url.login, self.url.database).await?;
            // An ACL user may not be allowed to ask.
            let info: Option<InfoDict> = redis::cmd("INFO").query_async(&mut connection).await.ok();
            let told = |name| info.as_ref().and_then(|info| info.get::<String>(name));
            ensure!(told("role").is_none_or(|role| role == "master"), "it is a replica");
            Ok((connection, told("maxmemory_policy")))
        })
        .await
    }

    /// Asks the `source`, or else each of `known` and of the URL's hosts, until one answers.
    pub(super) async fn masters(
        &self,
        source: &mut LayoutSource,
        known: &[Address],
    ) -> anyhow::Result<Masters> {
        let (login, others) = match &self.url.layout {
            Layout::Single => {
                return Ok(self.url.hosts.iter().map(|it| (0..=SLOTS - 1, it.clone())).collect());
            }
            Layout::Cluster => (&self.url.login, known),
            Layout::Sentinel { login, .. } => (login, &[][..]),
        };
        if let Some((address, connection)) = source
            && let Ok(masters) = self.in_time(self.ask(address, connection)).await
        {
            return Ok(masters);
        }
        let attempts = others.iter().chain(&self.url.hosts).map(|address| {
            Box::pin(self.in_time(async move {
                let mut connection = self.connect(address, login, 0).await?;
                Ok((self.ask(address, &mut connection).await?, (address.clone(), connection)))
            }))
        });
        *source = None;
        let ((masters, found), _) = futures_util::future::select_ok(attempts).await?;
        *source = Some(found);
        Ok(masters)
    }

    async fn ask(
        &self,
        asked: &Address,
        connection: &mut MultiplexedConnection,
    ) -> anyhow::Result<Masters> {
        if let Layout::Sentinel { master, .. } = &self.url.layout {
            let mut question = redis::cmd("SENTINEL");
            let found: Option<Address> =
                question.arg("get-master-addr-by-name").arg(master).query_async(connection).await?;
            let found =
                found.with_context(|| format!("the sentinel knows no master named {master:?}"))?;
            return Ok(vec![(0..=SLOTS - 1, found)]);
        }
        let ranges: Vec<Vec<Value>> =
            redis::cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
        let range = |parts: &Vec<Value>| {
            let [first, last, Value::Array(master), ..] = &parts[..] else { return None };
            let host: Option<String> = from_redis_value_ref(master.first()?).ok()?;
            // A node that does not know its own name leaves it empty.
            let host = host.filter(|host| !host.is_empty()).unwrap_or_else(|| asked.0.clone());
            let slots = from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?;
            Some((slots, (host, from_redis_value_ref(master.get(1)?).ok()?)))
        };
        let masters = ranges.iter().map(range).collect::<Option<Masters>>();
        masters.filter(|it| !it.is_empty()).context("the cluster has no slots assigned")
    }

    async fn connect(
        &self,
        (host, port): &Address,
        login: &Login,
        database: i64,
    ) -> anyhow::Result<MultiplexedConnection> {
        let (host, port) = (host.clone(), *port);
        let address = match self.url.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut settings = RedisConnectionInfo::default().set_db(database);
        if let Some(username) = &login.username {
            settings = settings.set_username(username);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let tcp = redis::io::tcp::TcpSettings::default().set_nodelay(true);
        let info =
            address.into_connection_info()?.set_redis_settings(settings).set_tcp_settings(tcp);
        let client = match self.url.tls {
            true => Client::build_with_tls(
                info,
                TlsCertificates { client_tls: None, root_cert: self.ca.clone() },
            ),
            false => Client::open(info),
        };
        let untimed =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut connection = client?.get_multiplexed_async_connection_with_config(&untimed).await?;
        redis::cmd("PING").exec_async(&mut connection).await?;
        Ok(connection)
    }
}
