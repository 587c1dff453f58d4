//! The certificate that new connections get.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwap;
use limiter_store::plumbing::pem;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use webpki::EndEntityCert;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::client_names::{ClientName, NamedClients};
use super::listener::Port;

pub(crate) struct TlsFiles {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) client_ca: Option<PathBuf>,
    /// The names that a client may have. With none, any certificate that `client_ca` has signed will do.
    pub(crate) client_names: Vec<ClientName>,
}

pub(crate) struct Tls {
    files: TlsFiles,
    /// For gRPC, and for HTTP.
    configs: ArcSwap<[Arc<ServerConfig>; 2]>,
}

impl Tls {
    pub(crate) fn new(files: TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { configs: ArcSwap::from_pointee(files.read()?), files })
    }

    /// A certificate whose key has not been rotated yet is refused, and the old pair stays.
    pub(crate) fn reload(&self) -> anyhow::Result<()> {
        self.files.read().map(|configs| self.configs.store(Arc::new(configs)))
    }

    pub(super) fn acceptor(&self, port: Port) -> TlsAcceptor {
        self.configs.load()[usize::from(port != Port::Grpc)].clone().into()
    }
}

/// Whom the client's certificate names, if it showed one. One with no subject, as SPIFFE's have, goes by its
/// first alternative name.
pub(super) fn subject<S>(connection: &TlsStream<S>) -> Option<Arc<str>> {
    let certificate = connection.get_ref().1.peer_certificates()?.first()?;
    let subject =
        Certificate::from_der(certificate).map(|it| it.tbs_certificate().subject().to_string());
    subject.ok().filter(|it| !it.is_empty()).map(Into::into).or_else(|| {
        let names = EndEntityCert::try_from(certificate).ok()?;
        names.valid_uri_names().chain(names.valid_dns_names()).next().map(Into::into)
    })
}

impl TlsFiles {
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        [&self.cert, &self.key].into_iter().chain(&self.client_ca).cloned().collect()
    }

    fn read(&self) -> anyhow::Result<[Arc<ServerConfig>; 2]> {
        let builder = ServerConfig::builder_with_provider(pem::provider());
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let roots = pem::authorities(path)?.into();
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, pem::provider());
                let (trust, names) = (verifier.build()?, self.client_names.clone());
                builder.with_client_cert_verifier(match names.is_empty() {
                    true => trust,
                    false => Arc::new(NamedClients { trust, names }),
                })
            }
        };
        let (cert, key) = (self.cert.display(), self.key.display());
        let secret = pem::private_key(&self.key)?;
        let config = builder.with_single_cert(pem::certificates(&self.cert)?, secret);
        let config = config.with_context(|| format!("cannot use {cert} with {key}"))?;
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
            Arc::new(config)
        };
        Ok([offering(&[b"h2"]), offering(&[b"h2", b"http/1.1", b"http/1.0"])])
    }
}
