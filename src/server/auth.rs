//! Who may make which calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::HeaderMap;
use limiter_store::Fingerprint;
use limiter_store::plumbing::files;
use ring::digest::{Digest, SHA256, digest};
use subtle::{Choice, ConstantTimeEq};
use tonic::Status;

pub(crate) struct Access {
    pub(crate) callers: Option<Arc<Tokens>>,
    pub(crate) admins: Option<Arc<Tokens>>,
    /// Whether only this machine can connect.
    pub(crate) local: bool,
}

impl Access {
    pub(super) fn check_caller(&self, headers: &HeaderMap) -> Result<(), Status> {
        self.admits_caller(|| bearer(headers)).then_some(()).ok_or_else(|| needs("a token"))
    }

    /// The same, for a `token` that comes in some other way.
    pub(super) fn admits_caller<'a>(&self, token: impl FnOnce() -> Option<&'a str>) -> bool {
        let lists = |callers| [callers].into_iter().chain(&self.admins);
        self.callers.as_ref().is_none_or(|callers| is_known(token(), lists(callers)))
    }

    /// The fingerprint of the call's token, if it is one of this daemon's.
    pub(super) fn fingerprint(&self, headers: &HeaderMap) -> Option<Fingerprint> {
        let lists = self.callers.iter().chain(&self.admins);
        let token = bearer(headers).filter(|token| is_known(Some(token), lists))?;
        digest(&SHA256, token.as_bytes()).as_ref().first_chunk().copied().map(Fingerprint)
    }

    pub(super) fn check_admin(&self, headers: &HeaderMap) -> Result<(), Status> {
        match &self.admins {
            Some(admins) if is_known(bearer(headers), [admins].into_iter()) => Ok(()),
            Some(_) => Err(needs("an admin token")),
            // Admin calls are never more open than usage is.
            None if self.local => self.check_caller(headers),
            None => Err(Status::permission_denied(
                "admin calls need --admin-token-file when the daemon listens beyond loopback",
            )),
        }
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) =
        headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Compares hashes, and all of them, so that the time taken tells nothing about any token.
fn is_known<'a>(token: Option<&str>, lists: impl Iterator<Item = &'a Arc<Tokens>>) -> bool {
    let Some(token) = token else { return false };
    let (given, mut known) = (digest(&SHA256, token.as_bytes()), Choice::from(0));
    for list in lists {
        list.hashes.load().iter().for_each(|hash| known |= hash.as_ref().ct_eq(given.as_ref()));
    }
    known.into()
}

fn needs(wanted: &str) -> Status {
    Status::unauthenticated(format!("this call needs {wanted}: authorization: Bearer TOKEN"))
}

/// The tokens of one file.
pub(crate) struct Tokens {
    path: PathBuf,
    hashes: ArcSwap<Vec<Digest>>,
}

impl Tokens {
    /// Holds no token until it is loaded.
    pub(crate) fn new(path: &Path) -> Self {
        Self { path: path.into(), hashes: ArcSwap::default() }
    }

    pub(crate) fn load(&self) -> anyhow::Result<()> {
        let tokens = files::read_tokens(&self.path)?;
        self.hashes
            .store(Arc::new(tokens.iter().map(|it| digest(&SHA256, it.as_bytes())).collect()));
        Ok(())
    }
}
