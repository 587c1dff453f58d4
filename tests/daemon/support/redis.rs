use std::cell::Cell;
use std::process::{Command, Stdio};

use futures_util::future::join_all;
use redis::{FromRedisValue, RedisResult};

use super::{Daemon, Process, Rpc, Scratch, eventually, free_port, within_a_second};

/// A real server on a loopback port.
pub(crate) struct Redis {
    pub(crate) process: Process,
    pub(crate) port: u16,
    command: Command,
    _scratch: Scratch,
}

impl Redis {
    pub(crate) async fn start(config: &str) -> Self {
        Self::start_as("redis-server", config, &[]).await
    }

    pub(crate) async fn valkey(config: &str) -> Self {
        Self::start_as("valkey-server", config, &[]).await
    }

    pub(crate) async fn start_as(program: &str, config: &str, flags: &[&str]) -> Self {
        let (scratch, port) = (Scratch::new(), free_port());
        let config =
            format!("port {port}\nbind 127.0.0.1\ndir {}\nsave \"\"\n{config}\n", scratch.path(""));
        let mut command = Command::new(program);
        command.arg(scratch.write("conf", config)).args(flags).stdout(Stdio::null());
        let server =
            Self { process: Process::spawn(&mut command), port, command, _scratch: scratch };
        server.ready().await;
        server
    }

    /// Starts it again on the same port, from its last `SAVE` or else empty.
    pub(crate) async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.ready().await;
    }

    async fn ready(&self) {
        eventually("it listens", async || std::net::TcpStream::connect(self.address()).is_ok())
            .await;
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub(crate) fn try_send<T: FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        command.query(&mut redis::Client::open(self.url())?.get_connection()?)
    }

    pub(crate) fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_send(redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>())).unwrap()
    }

    /// How many times it has run a command, in scripts too.
    pub(crate) fn calls_of(&self, command: &str) -> u64 {
        let (stats, start) =
            (self.ask::<String>("INFO commandstats"), format!("cmdstat_{command}:calls="));
        let line = stats.lines().find_map(|line| line.strip_prefix(&start));
        line.map_or(0, |it| it.split(',').next().unwrap().parse().unwrap())
    }

    /// Holds up writes to a key that has usage, as if another daemon had claimed its next turn for good.
    pub(crate) fn set_claim(&self, name: &str, is_claimed: bool) {
        let claim = [f64::from(is_claimed).to_le_bytes(), 4e15_f64.to_le_bytes()].concat();
        self.try_send::<()>(redis::cmd("SETRANGE").arg(name).arg(17).arg(claim)).unwrap();
    }

    /// The names of the keys that hold usage.
    pub(crate) fn usage_keys(&self) -> Vec<String> {
        self.ask::<Vec<String>>("KEYS *")
            .into_iter()
            .filter(|it| !it.contains("{%") && !it.ends_with(":%notes"))
            .collect()
    }
}

/// Somewhere for daemons to keep their state.
pub(crate) struct Deployment {
    pub(crate) servers: Vec<Redis>,
    pub(crate) url: Option<String>,
}

impl Deployment {
    pub(crate) async fn memory() -> Self {
        Self { servers: Vec::new(), url: None }
    }

    pub(crate) async fn redis() -> Self {
        Self::single(Redis::start("").await)
    }

    pub(crate) async fn valkey() -> Self {
        Self::single(Redis::valkey("").await)
    }

    pub(crate) fn single(server: Redis) -> Self {
        Self { url: Some(server.url()), servers: vec![server] }
    }

    pub(crate) async fn cluster() -> Self {
        Self::cluster_of([""; 3]).await
    }

    /// A cluster whose nodes have these lines of config.
    pub(crate) async fn cluster_of(configs: [&str; 3]) -> Self {
        let (mut servers, mut buses) = (Vec::<Redis>::new(), Vec::new());
        for (slots, config) in ["0 5000", "5001 11000", "11001 16383"].into_iter().zip(configs) {
            let bus = free_port();
            let node =
                Redis::start(&format!("cluster-enabled yes\ncluster-port {bus}\n{config}")).await;
            node.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", servers.len() + 1));
            node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            for (other, bus) in servers.iter().zip(&buses) {
                node.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
            }
            servers.push(node);
            buses.push(bus);
        }
        let formed = |node: &Redis| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
        eventually("the cluster formed", async || servers.iter().all(formed)).await;
        let url = format!("redis+cluster://{},{}", servers[0].address(), servers[1].address());
        Self { servers, url: Some(url) }
    }

    /// The flags for a daemon here.
    pub(crate) fn flags(&self) -> Vec<&str> {
        self.url.iter().flat_map(|url| ["--store", url]).collect()
    }

    /// Three daemons on a store, or else one. They all have the same config file.
    pub(crate) fn fleet(&self, file: &str) -> Fleet {
        self.fleet_with(file, &[])
    }

    pub(crate) fn fleet_with(&self, file: &str, flags: &[&str]) -> Fleet {
        let scratch = Scratch::new();
        let (path, size) =
            (scratch.write("limits.toml", file), if self.url.is_some() { 3 } else { 1 });
        let daemons: Vec<_> =
            (0..size).map(|_| self.daemon(&[&["--config", &path], flags].concat())).collect();
        Fleet {
            rpcs: daemons.iter().map(Daemon::rpc).collect(),
            daemons,
            turn: Cell::new(0),
            scratch,
        }
    }

    pub(crate) fn daemon(&self, flags: &[&str]) -> Daemon {
        Daemon::start(&[&self.flags()[..], flags].concat())
    }
}

pub(crate) struct Fleet {
    pub(crate) daemons: Vec<Daemon>,
    rpcs: Vec<Rpc>,
    turn: Cell<usize>,
    pub(crate) scratch: Scratch,
}

impl Fleet {
    /// Each daemon in turn, as a load balancer would pick them.
    pub(crate) fn next(&self) -> &Rpc {
        &self.rpcs[self.turn.replace(self.turn.get() + 1) % self.rpcs.len()]
    }

    /// The sum of one series over all of them.
    pub(crate) async fn metric(&self, series: &str) -> f64 {
        join_all(self.daemons.iter().map(|it| it.metric(series))).await.iter().sum()
    }

    /// Waits until an admin change has reached every daemon.
    pub(crate) async fn all(&self, what: &str, holds: impl AsyncFn(&Rpc) -> bool) {
        for rpc in &self.rpcs {
            within_a_second(what, async || holds(rpc).await).await;
        }
    }
}
