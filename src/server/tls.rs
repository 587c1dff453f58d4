//! The certificate that new connections get.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::files::{self, SMALL_FILE_BYTES};

pub(crate) struct TlsFiles {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) client_ca: Option<PathBuf>,
}

pub(crate) struct Tls {
    files: TlsFiles,
    config: ArcSwap<ServerConfig>,
}

impl Tls {
    pub(crate) fn new(files: TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { config: ArcSwap::from_pointee(files.read()?), files })
    }

    /// A certificate whose key has not been rotated yet is refused, and the old pair stays.
    pub(crate) fn reload(&self) -> anyhow::Result<()> {
        self.files.read().map(|config| self.config.store(Arc::new(config)))
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }
}

impl TlsFiles {
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        [&self.cert, &self.key].into_iter().chain(&self.client_ca).cloned().collect()
    }

    fn read(&self) -> anyhow::Result<ServerConfig> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                let added = certificates(path)?.into_iter().try_for_each(|it| roots.add(it));
                added.with_context(|| format!("cannot trust {}", path.display()))?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                builder.with_client_cert_verifier(verifier.build()?)
            }
        };
        let (cert, key) = (self.cert.display(), self.key.display());
        // The parser's own message can quote the file, which is a secret.
        let secret =
            PrivateKeyDer::from_pem_slice(files::read(&self.key, SMALL_FILE_BYTES)?.as_bytes());
        let secret = secret.ok().with_context(|| format!("{key} holds no PEM private key"))?;
        let config = builder.with_single_cert(certificates(&self.cert)?, secret);
        let mut config = config.with_context(|| format!("cannot use {cert} with {key}"))?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config)
    }
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = files::read(path, SMALL_FILE_BYTES)?;
    let found = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no whole PEM certificate", path.display());
    Ok(found)
}
