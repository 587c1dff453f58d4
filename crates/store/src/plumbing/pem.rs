//! Reading certificates and keys, for the daemon's listener and for its connections to a store.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::plumbing::files::{self, SMALL_FILE_BYTES};

pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = files::read(path, SMALL_FILE_BYTES)?;
    let found = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no whole PEM certificate", path.display());
    Ok(found)
}

/// The certificates in a file, as authorities to trust.
pub fn authorities(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let added = certificates(path)?.into_iter().try_for_each(|it| roots.add(it));
    added.with_context(|| format!("cannot trust {}", path.display()))?;
    Ok(roots)
}

pub fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(files::read(path, SMALL_FILE_BYTES)?.as_bytes());
    // The parser's own message can quote the file, which is a secret.
    key.ok().with_context(|| format!("{} holds no PEM private key", path.display()))
}
