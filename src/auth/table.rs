//! The tokens in force, by the hashes of their secrets.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use foldhash::HashMap;
use itertools::Itertools;
use limiter_core::policy::Scope;
use limiter_store::plumbing::files;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tokio::sync::SetOnce;
use tonic::Status;

use super::failures::Failures;
use super::{Role, Token};
use crate::config::read_tokens;

/// A secret's SHA-256. Tokens are looked up by these, so the time that takes tells nothing of any secret.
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
    pub(super) end: SetOnce<Status>,
}

pub(super) struct TokenTable {
    /// A secret that is in several means what the last says.
    pub(super) files: Vec<TokenFile>,
    /// The last good version of each.
    read: Mutex<Vec<Vec<(SecretHash, Token)>>>,
    by_hash: ArcSwap<HashMap<SecretHash, Arc<LiveToken>>>,
}

/// The token of one connection's last call, which spares the next the hashing. That takes a fiftieth of a unary call.
#[derive(Default)]
pub(super) struct LastToken(Mutex<Option<(Box<str>, Arc<LiveToken>)>>);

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
}

impl PartialEq for SecretHash {
    fn eq(&self, other: &Self) -> bool {
        are_equal(&self.0, &other.0)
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
    pub(super) fn new(files: Vec<TokenFile>) -> Self {
        Self { read: vec![Vec::new(); files.len()].into(), files, by_hash: ArcSwap::default() }
    }

    pub(super) fn find(&self, secret: &str, LastToken(last): &LastToken) -> Option<Arc<LiveToken>> {
        let mut last = last.lock();
        // A proxy may send many callers' calls over one connection, so this too must take a constant time.
        if !last.as_ref().is_some_and(|(it, live)| {
            are_equal(it.as_bytes(), secret.as_bytes()) && live.end.get().is_none()
        }) {
            *last = self
                .by_hash
                .load()
                .get(&SecretHash::of(secret))
                .map(|it| (secret.into(), it.clone()));
        }
        last.as_ref().map(|(_, live)| live.clone())
    }

    /// Reads the files that are `wanted`, and ends the streams of each token that has gone or changed. A bad file keeps
    /// its last good version, and holds up no other.
    pub(super) fn load(
        &self,
        wanted: impl Fn(&TokenFile) -> bool,
        failures: &Arc<Failures>,
    ) -> anyhow::Result<()> {
        let mut read = self.read.lock();
        let files = self.files.iter().zip(&mut *read).filter(|(file, _)| wanted(file));
        let outcomes = files.map(|(file, tokens)| file.read().map(|it| *tokens = it)).collect_vec();

        let old = self.by_hash.load_full();
        let live = |(hash, token): &(SecretHash, Token)| {
            let (token, failures, end) = (token.clone(), failures.clone(), SetOnce::new());
            let unchanged = old.get(hash).filter(|it| it.token == token).cloned();
            (*hash, unchanged.unwrap_or_else(|| LiveToken { token, failures, end }.into()))
        };
        let new = Arc::new(read.iter().flatten().map(live).collect::<HashMap<_, _>>());
        self.by_hash.store(new.clone());
        for (hash, old) in &*old {
            let end = match new.get(hash) {
                Some(new) if Arc::ptr_eq(new, old) => continue,
                Some(_) => Status::unavailable("the token's role or scope has changed; call again"),
                None => Status::unauthenticated("the token has been removed"),
            };
            _ = old.end.set(end);
        }
        outcomes.into_iter().collect()
    }
}

/// It takes as long wherever they differ. `subtle` goes a byte at a time, which would cost more than hashing.
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    let difference = a.iter().zip(b).fold(0, |all, (a, b)| all | (a ^ b));
    (difference.ct_eq(&0) & a.len().ct_eq(&b.len())).into()
}
