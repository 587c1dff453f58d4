//! Who may make which calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::HeaderMap;
use ring::digest::{Digest, SHA256, digest};
use subtle::{Choice, ConstantTimeEq};
use tonic::Status;

use crate::files;

pub(crate) struct Access {
    pub(crate) callers: Option<Arc<Tokens>>,
    pub(crate) admins: Option<Arc<Tokens>>,
    /// Whether only this machine can connect.
    pub(crate) local: bool,
}

impl Access {
    pub(super) fn check_caller(&self, headers: &HeaderMap) -> Result<(), Status> {
        match &self.callers {
            None => Ok(()),
            Some(callers) => check(headers, [callers].into_iter().chain(&self.admins), "a token"),
        }
    }

    pub(super) fn check_admin(&self, headers: &HeaderMap) -> Result<(), Status> {
        match &self.admins {
            Some(admins) => check(headers, [admins].into_iter(), "an admin token"),
            // Admin calls are never more open than usage is.
            None if self.local => self.check_caller(headers),
            None => Err(Status::permission_denied(
                "admin calls need --admin-token-file when the daemon listens beyond loopback",
            )),
        }
    }
}

/// Compares hashes, and all of them, so that the time taken tells nothing about any token.
fn check<'a>(
    headers: &HeaderMap,
    lists: impl Iterator<Item = &'a Arc<Tokens>>,
    wanted: &str,
) -> Result<(), Status> {
    let mut known = Choice::from(0);
    let header = headers.get(http::header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    if let Some((scheme, token)) = header.and_then(|it| it.split_once(' '))
        && scheme.eq_ignore_ascii_case("bearer")
    {
        let given = digest(&SHA256, token.trim().as_bytes());
        for list in lists {
            list.hashes.load().iter().for_each(|hash| known |= hash.as_ref().ct_eq(given.as_ref()));
        }
    }
    match bool::from(known) {
        true => Ok(()),
        false => Err(Status::unauthenticated(format!(
            "this call needs {wanted}: authorization: Bearer TOKEN"
        ))),
    }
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
