//! Drives the Rust client, for tests/interop/conformance.py.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::extract::ConnectInfo;
use http::HeaderMap;
use hyper_util::rt::TokioExecutor;
use itertools::Itertools;
use limiter_client::proto::limiter_client::LimiterClient;
use limiter_client::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_stream::StreamExt;
use tonic::transport::{Channel, Endpoint};
use tower::{Layer, ServiceExt};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Command {
    r#do: String,
    address: Option<String>,
    token: Option<String>,
    pem: Option<String>,
    fail_open: bool,
    key: String,
    policy: String,
    cost: u64,
    tier: String,
    priority: String,
    id: String,
    max_wait: f64,
    amount: i64,
    seconds: u64,
    items: Vec<Command>,
    charges: Vec<Command>,
    refunds: Vec<Command>,
    port: u16,
    limits: Vec<String>,
    trusted: Vec<String>,
    url: String,
    calls: usize,
    bare: bool,
}

impl Command {
    fn request(&self) -> Request {
        let request = Request::new(&self.key).policy(&self.policy).cost(self.cost).tier(&self.tier);
        let wait = Duration::from_secs_f64(self.max_wait);
        request.priority(&self.priority).request_id(&self.id).max_wait(wait)
    }

    fn trusts(&self, address: IpAddr) -> bool {
        let IpAddr::V4(address) = address else { return false };
        let range = |text: &str| {
            let (first, bits) = text.split_once('/')?;
            Some((first.parse::<std::net::Ipv4Addr>().ok()?, 32 - bits.parse::<u32>().ok()?))
        };
        let mut ranges = self.trusted.iter().filter_map(|it| range(it));
        ranges.any(|(first, rest)| (first.to_bits() ^ address.to_bits()) >> rest == 0)
    }
}

struct Driver {
    client: Client,
    on_error: OnError,
    bare: LimiterClient<Channel>,
    lease: Option<Lease>,
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()).into()).unwrap_or_default()
}

fn decision(it: &Decision) -> Value {
    let reason = match it.reason {
        Some(Reason::OverLimit) => "over_limit".into(),
        other => other.map(|it| format!("{it:?}").to_lowercase()).unwrap_or_default(),
    };
    json!({
        "allowed": it.allowed, "reason": reason, "limit": it.limit, "remaining": it.remaining,
        "retry_after": it.retry_after.map(|it| it.as_secs_f64()), "duplicate": it.duplicate,
        "failed": it.reason == Some(Reason::Unavailable),
    })
}

/// In Rust, a batch's item gives its mistake as its reason.
fn verdicts(all: &[Decision]) -> Value {
    let signs: String = all.iter().map(|it| if it.allowed { '+' } else { '-' }).collect();
    let is_unknown = all.iter().any(|it| it.reason == Some(Reason::UnknownPolicy));
    json!({ "verdicts": signs, "error": is_unknown.then_some("not_found") })
}

fn balance(it: &Balance) -> Value {
    json!({ "used": it.used, "duplicate": it.duplicate, "crossed": it.crossed.iter().join(",") })
}

impl Driver {
    fn connect(it: &Command) -> Result<Self> {
        let on_error = if it.fail_open { OnError::Allow } else { OnError::Deny };
        let given = |address| Client::builder(address).timeout(Duration::from_millis(250));
        let mut builder =
            it.address.as_ref().map_or_else(Client::from_env, given).on_error(on_error);
        if let Some(token) = &it.token {
            builder = builder.token(token);
        }
        if let Some(pem) = &it.pem {
            let (cert, key) = (std::fs::read(pem)?, std::fs::read(format!("{pem}.key"))?);
            builder = builder.tls_ca(&cert).tls_identity(&cert, key);
        }
        let plain =
            Endpoint::from_shared(format!("http://{}", it.address.clone().unwrap_or_default()));
        let bare = LimiterClient::new(
            plain.unwrap_or(Endpoint::from_static("http://unused")).connect_lazy(),
        );
        Ok(Self { client: builder.connect_lazy()?, on_error, bare, lease: None })
    }

    async fn run(&mut self, it: Command) -> Result<Value> {
        let (client, items) = (&self.client, it.items.iter().map(Command::request).collect_vec());
        Ok(match &*it.r#do {
            "connect" => json!({}),
            "allow" => decision(&client.allow(it.request()).await?),
            "allow_all" => verdicts(&client.allow_all(items).await?.decisions),
            "allow_each" => verdicts(&client.allow_each(items).await?.decisions),
            "allow_stream" => {
                let answers = client.allow_stream(tokio_stream::iter(items)).await?;
                verdicts(&answers.collect::<Result<Vec<_>, _>>().await?)
            }
            "charge" => balance(&client.charge(it.request()).await?),
            "refund" => balance(&client.refund(it.request(), None).await?),
            "settle" => {
                let refunds = it.refunds.iter().map(|it| (it.request(), None));
                balance(
                    &client.settle(it.charges.iter().map(Command::request), refunds).await?.charges
                        [0],
                )
            }
            "credit" => {
                let id = if it.id.is_empty() { fastrand::u64(..).to_string() } else { it.id };
                let it = client.credit(&it.policy, &it.key, it.amount, &id).await?;
                json!({ "credit": it.credit, "duplicate": it.duplicate })
            }
            "back_off" => {
                json!({ "stored": client.back_off(&it.policy, &it.key, Duration::from_secs(it.seconds)).await? })
            }
            "reset_key" => client.reset_key(&it.policy, &it.key).await.map(|()| json!({}))?,
            "get_key" => {
                let it = client.get_key(it.request()).await?;
                json!({ "used": it.used, "strategy": it.strategy })
            }
            "list_strategies" => json!({ "count": client.list_strategies().await?.len() }),
            "list_policies" => json!({ "count": client.list_policies().await?.len() }),
            "acquire" => {
                let lease = client.acquire(it.request()).await?.map_err(Denied)?;
                decision(self.lease.insert(lease).decision())
            }
            "lost" => json!({ "lost": self.lease.as_ref().is_some_and(Lease::is_lost) }),
            "release" => {
                json!({ "released": self.lease.take().context("no lease")?.release().await.ok() })
            }
            "serve" => self.serve(it).await?,
            "fetch" => self.fetch(it).await?,
            _ => self.time(&it).await?,
        })
    }

    async fn serve(&self, step: Command) -> Result<Value> {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", step.port)).await?;
        let has_leases = step.limits == ["jobs"];
        let ask = move |parts: &http::request::Parts| {
            let peer = parts
                .extensions
                .get::<ConnectInfo<SocketAddr>>()
                .map_or([0; 4].into(), |it| it.ip());
            let address = client_address(peer, &parts.headers, |it| step.trusts(it)).to_string();
            let [user, cost, tier] =
                ["x-user", "x-cost", "x-tier"].map(|it| header(&parts.headers, it));
            let request = |policy: &String| {
                let key = if policy == "by-address" || user.is_empty() { &address } else { &user };
                Request::new(key).policy(policy).cost(cost.parse().unwrap_or(1)).tier(&tier)
            };
            step.limits.iter().map(request).collect_vec()
        };
        let app = axum::Router::new().fallback(async |headers: HeaderMap| {
            let seconds = header(&headers, "x-sleep").parse().unwrap_or(0.0);
            tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
            "hello"
        });
        let app = match has_leases {
            true => {
                app.layer(LeaseLayer::new(&self.client, self.on_error, move |it| ask(it).pop()))
            }
            false => app.layer(RateLimitLayer::all(&self.client, self.on_error, ask)),
        };
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(json!({}))
    }

    async fn fetch(&self, step: Command) -> Result<Value> {
        let layer = OutgoingLayer::new(&self.client, move |parts| {
            let request = Request::new(parts.uri.host().unwrap_or_default()).policy(&step.policy);
            request.max_wait(Duration::from_secs(60))
        });
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
        let sent =
            layer.layer(http).oneshot(http::Request::get(step.url).body(String::new())?).await;
        match sent.map_err(|it| it.downcast::<Denied>()) {
            Ok(response) => Ok(json!({ "status": response.status().as_u16() })),
            Err(Ok(denied)) => Err((*denied).into()),
            Err(Err(other)) => Err(anyhow::Error::from_boxed(other)),
        }
    }

    async fn time(&mut self, step: &Command) -> Result<Value> {
        let mut times = Vec::new();
        for _ in 0..step.calls {
            let started = Instant::now();
            let remaining = match step.bare {
                true => {
                    let request = proto::AllowRequest { key: "ann".into(), ..Default::default() };
                    self.bare.allow(request).await?.into_inner().remaining()
                }
                false => self.client.allow("ann").await?.remaining,
            };
            times.push(started.elapsed());
            ensure!(remaining > 0, "it got no verdict");
        }
        times.sort();
        Ok(json!({ "us": 1e6 * times[step.calls / 2].as_secs_f64() }))
    }
}

fn failure(error: &anyhow::Error) -> Value {
    let kind = match error.downcast_ref().map(Error::kind) {
        Some(ErrorKind::Unavailable | ErrorKind::DeadlineExceeded) => "unavailable",
        Some(ErrorKind::Unauthenticated | ErrorKind::PermissionDenied) => "unauthorized",
        Some(ErrorKind::NotFound) => "not_found",
        Some(ErrorKind::InvalidArgument) => "invalid",
        _ if error.is::<Denied>() => "rate_limited",
        _ => "other",
    };
    json!({ "error": kind, "message": error.to_string() })
}

fn main() -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _inside = runtime.enter();
    let mut driver = Driver::connect(&Command::default())?;
    for line in std::io::stdin().lines() {
        let command: Command = serde_json::from_str(&line?)?;
        if command.r#do == "connect" {
            driver = Driver::connect(&command)?;
        }
        println!("{}", runtime.block_on(driver.run(command)).unwrap_or_else(|it| failure(&it)));
    }
    Ok(())
}
