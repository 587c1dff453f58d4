//! The password and certificates that new connections to the store use. They can be rotated while
//! the daemon runs.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use itertools::Itertools;
use rustls::{ClientConfig, RootCertStore};

use super::StoreUrl;
use crate::plumbing::files::{self, SMALL_FILE_BYTES};
use crate::plumbing::pem;

#[derive(Default)]
pub struct CredentialFiles {
    pub password: Option<PathBuf>,
    /// The certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Credentials {
    files: CredentialFiles,
    uses_tls: bool,
    current: ArcSwap<Loaded>,
}

pub(super) struct Loaded {
    /// The password from a file, which takes the place of the URL's.
    pub(super) password: Option<String>,
    pub(super) tls: Option<Arc<ClientConfig>>,
}

impl Credentials {
    pub fn new(files: CredentialFiles, url: &StoreUrl) -> anyhow::Result<Self> {
        ensure!(url.tls || files.identity.is_none(), "--store-cert needs a rediss URL in --store");
        let current = ArcSwap::from_pointee(files.read(url.tls)?);
        Ok(Self { files, uses_tls: url.tls, current })
    }

    /// If any file is bad, all of the old credentials stay.
    pub fn reload(&self) -> anyhow::Result<()> {
        self.files.read(self.uses_tls).map(|loaded| self.current.store(Arc::new(loaded)))
    }

    pub(super) fn current(&self) -> Arc<Loaded> {
        self.current.load_full()
    }
}

impl CredentialFiles {
    pub fn paths(&self) -> Vec<PathBuf> {
        let identity = self.identity.iter().flat_map(|(cert, key)| [cert, key]);
        self.password.iter().chain(&self.ca).chain(identity).cloned().collect()
    }

    fn read(&self, uses_tls: bool) -> anyhow::Result<Loaded> {
        let password = self.password.as_ref().map(|path| files::read(path, SMALL_FILE_BYTES));
        Ok(Loaded {
            password: password
                .transpose()?
                .map(|text| text.lines().filter(|it| !it.trim().is_empty()).join("\n")),
            tls: uses_tls.then(|| self.read_tls()).transpose()?.map(Arc::new),
        })
    }

    fn read_tls(&self) -> anyhow::Result<ClientConfig> {
        let roots = match &self.ca {
            Some(path) => pem::authorities(path)?,
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                roots
            }
        };
        let builder = ClientConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((cert, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let config =
            builder.with_client_auth_cert(pem::certificates(cert)?, pem::private_key(key)?);
        config.with_context(|| format!("cannot use {} with {}", cert.display(), key.display()))
    }
}
