//! The tokens of one file, by the hashes of their secrets.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use limiter_core::policy::Scope;
use limiter_store::plumbing::files;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::failures::Failures;
use super::{Role, Token};
use crate::config::read_tokens;

/// A secret's SHA-256. Only these are looked up and compared, so the time that takes tells nothing of any secret.
#[derive(Clone, Copy, Default, Eq)]
pub(crate) struct SecretHash([u8; 32]);

/// A file that gives tokens.
pub(crate) enum TokenFile {
    /// `--tokens`.
    Scoped(PathBuf),
    /// One secret on each line, each with this role for everything.
    Plain(PathBuf, Role),
}

/// A token as the calls in progress hold it.
pub(super) struct LiveToken {
    pub(super) token: Token,
    pub(super) failures: Arc<Failures>,
    /// Once its file has it no longer, the status that its streams end on.
    pub(super) end: OnceLock<Status>,
    pub(super) ended: CancellationToken,
}

pub(super) struct TokenTable {
    file: TokenFile,
    by_hash: ArcSwap<HashMap<SecretHash, Arc<LiveToken>, foldhash::fast::RandomState>>,
}

impl SecretHash {
    pub(crate) fn of(secret: &str) -> Self {
        let mut hash = Self::default();
        hash.0.copy_from_slice(digest(&SHA256, secret.as_bytes()).as_ref());
        hash
    }

    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok()?.try_into().ok().map(Self)
    }

    pub(crate) fn to_hex(self) -> String {
        HEXLOWER.encode(&self.0)
    }

    fn words(&self) -> [u64; 4] {
        std::array::from_fn(|at| u64::from_le_bytes(self.0.as_chunks().0[at]))
    }
}

impl PartialEq for SecretHash {
    fn eq(&self, other: &Self) -> bool {
        self.words().ct_eq(&other.words()).into()
    }
}

impl Hash for SecretHash {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl TokenFile {
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Scoped(path) | Self::Plain(path, _) => path,
        }
    }

    fn read(&self) -> anyhow::Result<Vec<(SecretHash, Token)>> {
        let &Self::Plain(ref path, role) = self else { return read_tokens(self.path()) };
        let token = |secret: &String| {
            let (hash, all) = (SecretHash::of(secret), Scope::everything());
            // Enough to tell tokens apart, and too little to stand in for one.
            let name = hash.to_hex()[..8].into();
            (hash, Token { name, role, policies: all.clone(), envoy_domains: all })
        };
        Ok(files::read_tokens(path)?.iter().map(token).collect())
    }
}

impl TokenTable {
    /// It holds no token until it is loaded.
    pub(super) fn new(file: TokenFile) -> Self {
        Self { file, by_hash: ArcSwap::default() }
    }

    pub(super) fn file(&self) -> &TokenFile {
        &self.file
    }

    pub(super) fn find(&self, hash: &SecretHash) -> Option<Arc<LiveToken>> {
        self.by_hash.load().get(hash).cloned()
    }

    /// Reads its file, and ends the streams of each token that has gone or changed.
    pub(super) fn load(&self, failures: &Arc<Failures>) -> anyhow::Result<()> {
        let tokens = self.file.read()?.into_iter().map(|(hash, token)| {
            let unchanged = self.find(&hash).filter(|it| it.token == token);
            let (failures, end, ended) =
                (failures.clone(), OnceLock::new(), CancellationToken::new());
            (hash, unchanged.unwrap_or_else(|| LiveToken { token, failures, end, ended }.into()))
        });
        for (hash, old) in &*self.by_hash.swap(Arc::new(tokens.collect())) {
            let end = match self.find(hash) {
                Some(new) if Arc::ptr_eq(&new, old) => continue,
                Some(_) => Status::unavailable("the token's role or scope has changed; call again"),
                None => Status::unauthenticated("the token has been removed"),
            };
            _ = old.end.set(end);
            old.ended.cancel();
        }
        Ok(())
    }
}
