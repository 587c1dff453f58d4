//! Taking the rules from a control plane, by the state-of-the-world form of Envoy's Aggregated Discovery Service.
//!
//! Each response is a snapshot of all the rules. It is loaded whole and acknowledged, or else rejected with the
//! cause, and the rules before it stay in force. They also stay while the control plane is away.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use http::uri::PathAndQuery;
use limiter_core::Limiter;
use limiter_core::text::Quoted;
use limiter_store::blocking;
use limiter_store::plumbing::files::{self, SMALL_FILE_BYTES};
use limiter_store::plumbing::log_throttle::LogThrottle;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tonic::client::Grpc;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;

use super::load::{RESOURCE_TYPE, load_resources};
use super::{Rules, Switches};
use crate::observe::Observer;

/// The `file` label of its snapshots in the metrics of reloads.
const LABEL: &str = "envoy_xds";
const METHOD: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const MAX_SNAPSHOT_BYTES: usize = 256 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A control plane may answer each rejection with the same snapshot at once.
const PAUSE_BEFORE_REJECTING_AGAIN: Duration = Duration::from_secs(1);
/// Go's gRPC server closes a connection that pings more often than every five minutes.
const PING_EVERY: Duration = Duration::from_mins(6);

pub(crate) struct ControlPlane {
    /// `HOST:PORT`.
    pub(crate) address: String,
    pub(crate) node_id: String,
    pub(crate) tls: Option<ControlPlaneTls>,
}

/// The files are read for each connection, so rotated ones are picked up.
pub(crate) struct ControlPlaneTls {
    pub(crate) ca: Option<PathBuf>,
    /// A certificate and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
    pub(crate) server_name: Option<String>,
}

/// Keeps `rules` equal to those of a control plane.
pub(crate) struct Subscription {
    pub(crate) from: ControlPlane,
    pub(crate) switches: Switches,
    pub(crate) rules: Arc<Rules>,
    pub(crate) limiter: Arc<Limiter>,
    pub(crate) observer: Arc<Observer>,
}

/// The messages have only the fields that are used here, with Envoy's numbers.
#[derive(Clone, Message)]
struct DiscoveryRequest {
    #[prost(string, tag = 1)]
    version_info: String,
    #[prost(message, required, tag = 2)]
    node: Node,
    #[prost(string, tag = 4)]
    type_url: String,
    #[prost(string, tag = 5)]
    response_nonce: String,
    #[prost(message, optional, tag = 6)]
    error_detail: Option<ErrorDetail>,
}

#[derive(Clone, Message)]
struct Node {
    #[prost(string, tag = 1)]
    id: String,
}

#[derive(Clone, Message)]
struct ErrorDetail {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(string, tag = 2)]
    message: String,
}

#[derive(Message)]
struct DiscoveryResponse {
    #[prost(string, tag = 1)]
    version_info: String,
    #[prost(message, repeated, tag = 2)]
    resources: Vec<prost_types::Any>,
    #[prost(string, tag = 4)]
    type_url: String,
    #[prost(string, tag = 5)]
    nonce: String,
}

impl ControlPlane {
    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.address))
            .with_context(|| {
                format!(
                    "the control plane's address must be HOST:PORT, got {}",
                    Quoted(&self.address)
                )
            })?
            .connect_timeout(LONGEST_PAUSE)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .http2_keep_alive_interval(PING_EVERY);
        let Some(ControlPlaneTls { ca, identity, server_name }) = &self.tls else {
            return Ok(endpoint);
        };
        let read = |path: &PathBuf| files::read(path, SMALL_FILE_BYTES);
        let mut tls = match ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((cert, key)) = identity {
            tls = tls.identity(Identity::from_pem(read(cert)?, read(key)?));
        }
        let tls = server_name.iter().fold(tls.timeout(LONGEST_PAUSE), ClientTlsConfig::domain_name);
        endpoint.tls_config(tls).context("cannot set up TLS to the control plane")
    }
}

impl Subscription {
    /// It fails only for a fault in the settings. A control plane that is away is tried until it is back.
    pub(crate) fn start(self) -> anyhow::Result<()> {
        self.from.endpoint()?;
        self.observer.expect_reloads(LABEL);
        let (subscription, log, mut pause) = (Arc::new(self), LogThrottle::default(), FIRST_PAUSE);
        tokio::spawn(async move {
            loop {
                let began = Instant::now();
                let Err(cause) = subscription.follow().await;
                if log.is_due(Duration::from_secs(30)) {
                    tracing::warn!(
                        "cannot follow the control plane at {}: {cause:#}",
                        subscription.from.address
                    );
                }
                pause = if began.elapsed() > LONGEST_PAUSE {
                    FIRST_PAUSE
                } else {
                    LONGEST_PAUSE.min(pause * 2)
                };
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            }
        });
        Ok(())
    }

    /// Follows one stream until it ends.
    async fn follow(self: &Arc<Self>) -> anyhow::Result<Infallible> {
        // A new stream claims no version: a control plane that has restarted may use the same one for other rules.
        let (node, type_url) = (Node { id: self.from.node_id.clone() }, RESOURCE_TYPE.into());
        let mut request = DiscoveryRequest { node, type_url, ..Default::default() };
        let (requests, sent) = mpsc::channel(1);
        requests.send(request.clone()).await?;
        let mut client = Grpc::new(self.from.endpoint()?.connect().await?)
            .max_decoding_message_size(MAX_SNAPSHOT_BYTES);
        client.ready().await?;
        let (sent, codec) = (
            tonic::Request::new(ReceiverStream::new(sent)),
            ProstCodec::<_, DiscoveryResponse>::default(),
        );
        let mut responses =
            client.streaming(sent, PathAndQuery::from_static(METHOD), codec).await?.into_inner();
        let mut last_rejection = None::<(String, String)>;
        while let Some(DiscoveryResponse { version_info, resources, type_url, nonce }) =
            responses.message().await?
        {
            if type_url != RESOURCE_TYPE {
                continue;
            }
            let own = self.clone();
            let installed = blocking(move || own.install(&resources)).await?;
            let version = Quoted(&version_info).to_string();
            request.response_nonce = nonce;
            match installed.map_err(|it| format!("{it:#}")) {
                Ok(()) => {
                    tracing::info!("loaded version {version} of the control plane's rules");
                    self.observer.reloaded(LABEL, true);
                    (request.version_info, request.error_detail, last_rejection) =
                        (version_info, None, None);
                }
                // The last request already says why.
                Err(fault)
                    if last_rejection
                        .as_ref()
                        .is_some_and(|(at, cause)| (at, cause) == (&version_info, &fault)) =>
                {
                    sleep(PAUSE_BEFORE_REJECTING_AGAIN).await;
                }
                Err(message) => {
                    tracing::error!(
                        "rejected version {version} of the control plane's rules: {message}"
                    );
                    self.observer.reloaded(LABEL, false);
                    last_rejection = Some((version_info, message.clone()));
                    request.error_detail =
                        Some(ErrorDetail { code: tonic::Code::InvalidArgument.into(), message });
                }
            }
            requests.send(request.clone()).await?;
        }
        bail!("it has ended the stream")
    }

    fn install(&self, resources: &[prost_types::Any]) -> anyhow::Result<()> {
        let loaded = load_resources(resources, &self.switches, self.limiter.registry())?;
        self.rules.install(loaded, &self.limiter);
        Ok(())
    }
}
