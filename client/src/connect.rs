use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

use crate::daemons::{Daemon, Daemons};
use crate::{Client, Error, ErrorKind, OnError, names};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// Finds a dead daemon behind a stream that would otherwise wait for ever.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// How to reach a daemon. It comes from [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    /// There is at least one.
    pub(crate) addresses: Vec<String>,
    has_standby: bool,
    timeout: Duration,
    retries: bool,
    on_error: Option<OnError>,
    token: Option<String>,
    #[cfg(feature = "tls")]
    tls: Tls,
}

impl Builder {
    pub(crate) fn new(addresses: &str) -> Self {
        Self {
            addresses: addresses.split(',').map(|it| it.trim().into()).collect(),
            has_standby: false,
            timeout: DEFAULT_TIMEOUT,
            retries: false,
            on_error: None,
            token: None,
            #[cfg(feature = "tls")]
            tls: Tls::default(),
        }
    }

    /// The deadline of each call, and of connecting. The default is one second.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The bearer token to send with each call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Sends a call that got no answer again, until its deadline. Each request is given an id, so that
    /// it counts once.
    ///
    /// It is for decisions, leases and `get_key`. Charges, refunds and credits are always resent, and other admin calls
    /// and resets never.
    pub fn retry(self) -> Self {
        Self { retries: true, ..self }
    }

    /// Gives a request that no daemon answers a verdict in place of an error. Its reason is
    /// [`Unavailable`](crate::Reason::Unavailable).
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error: Some(on_error), ..self }
    }

    /// Adds another daemon of the same fleet, to stand by. All calls then go to one daemon until it fails, and then to
    /// the next.
    pub fn or(mut self, address: impl Into<String>) -> Self {
        self.has_standby = true;
        self.addresses.push(address.into());
        self
    }

    /// Connects now to the first daemon that is up, so that having none shows at once.
    pub async fn connect(self) -> Result<Client, Error> {
        let (mut channels, mut failures) = (self.channels()?, Vec::new());
        for (number, address) in self.addresses.iter().enumerate() {
            let failure =
                match tokio::time::timeout(self.timeout, self.endpoint(address, None)?.connect())
                    .await
                {
                    Ok(Ok(channel)) => {
                        channels[number] = channel;
                        return self.client(channels, number);
                    }
                    Ok(Err(error)) => Error::unreachable(address, &error),
                    Err(late) => Error::unreachable(address, &late),
                };
            failures.push(failure.to_string());
        }
        Err(Error::new(ErrorKind::Unavailable, failures.join("; ")))
    }

    /// Connects on the first call, so that a service can start while the daemon is down.
    /// It must be called inside a tokio runtime.
    pub fn connect_lazy(self) -> Result<Client, Error> {
        self.client(self.channels()?, 0)
    }

    fn channels(&self) -> Result<Vec<Channel>, Error> {
        self.addresses
            .iter()
            .map(|address| Ok(self.endpoint(address, None)?.connect_lazy()))
            .collect()
    }

    /// That of an `address`, or of one of the daemons that its name stands for.
    pub(crate) fn endpoint(
        &self,
        address: &str,
        one: Option<SocketAddr>,
    ) -> Result<Endpoint, Error> {
        let bad = |_| {
            let accepted = "HOST:PORT, https://HOST:PORT or unix:PATH";
            Error::new(ErrorKind::InvalidArgument, format!("{address:?} is not {accepted}"))
        };
        #[cfg(feature = "tls")]
        let tls = self.tls.config(address);
        #[cfg(not(feature = "tls"))]
        let tls = None::<()>;
        let url = match address.strip_prefix("http://").or(address.strip_prefix("https://")) {
            _ if address.starts_with("unix:") => address.into(),
            host if tls.is_some() => format!("https://{}", host.unwrap_or(address)),
            Some(_) => address.into(),
            None => format!("http://{address}"),
        };
        let mut endpoint = Endpoint::from_shared(url).map_err(bad)?;
        let name = endpoint.uri().clone();
        if let Some((one, scheme)) = one.zip(name.scheme()) {
            endpoint = Endpoint::from_shared(format!("{scheme}://{one}"))
                .map_err(bad)?
                .origin(name.clone());
        }
        #[cfg(feature = "tls")]
        let tls = match one.and(name.host()) {
            Some(host) => tls.map(|it| it.domain_name(host)),
            None => tls,
        };
        #[cfg(feature = "tls")]
        let endpoint = match tls {
            Some(tls) => endpoint.tls_config(tls).map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                Error::new(ErrorKind::InvalidArgument, format!("cannot set up TLS: {cause}"))
            })?,
            None => endpoint,
        };
        // A call's own deadline comes first, and counts against the daemon.
        Ok(endpoint
            .connect_timeout(self.timeout.saturating_mul(2))
            .http2_keep_alive_interval(KEEP_ALIVE))
    }

    fn client(&self, channels: Vec<Channel>, first: usize) -> Result<Client, Error> {
        let authorization = self.token.as_ref().map(|token| {
            let mut header =
                AsciiMetadataValue::try_from(format!("Bearer {token}")).map_err(|_| {
                    Error::new(ErrorKind::InvalidArgument, "the token is not plain text")
                })?;
            header.set_sensitive(true);
            Ok(header)
        });
        let daemons = self.addresses.iter().zip(channels);
        let daemons = daemons.map(|(address, channel)| Daemon::new(address.clone(), channel));
        let daemons = Arc::new(Daemons::new(daemons.collect(), first, self.has_standby));
        names::follow(self, &daemons);
        Ok(Client {
            daemons,
            on_error: self.on_error,
            timeout: self.timeout,
            retries: self.retries,
            authorization: authorization.transpose()?,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

#[cfg(feature = "tls")]
#[derive(Clone, Default)]
struct Tls {
    ca: Option<tonic::transport::Certificate>,
    identity: Option<tonic::transport::Identity>,
}

#[cfg(feature = "tls")]
impl Tls {
    fn config(&self, address: &str) -> Option<tonic::transport::ClientTlsConfig> {
        let wanted =
            address.starts_with("https://") || self.ca.is_some() || self.identity.is_some();
        let config = wanted.then(tonic::transport::ClientTlsConfig::new)?;
        let config = match &self.ca {
            Some(ca) => config.ca_certificate(ca.clone()),
            None => config.with_native_roots(),
        };
        Some(self.identity.iter().cloned().fold(config, |config, it| config.identity(it)))
    }
}

#[cfg(feature = "tls")]
impl Builder {
    /// Uses TLS, and trusts these PEM certificates. An `https://` address alone trusts the system's.
    pub fn tls_ca(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.tls.ca = Some(tonic::transport::Certificate::from_pem(pem));
        self
    }

    /// Uses mutual TLS, with this PEM certificate and key.
    pub fn tls_identity(mut self, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.tls.identity = Some(tonic::transport::Identity::from_pem(cert, key));
        self
    }
}
