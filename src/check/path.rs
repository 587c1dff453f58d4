//! Every way in which a common server might read a request's path, so that no spelling gets round a limit.
//!
//! Servers differ in which steps they take between the request line and their routes. limiterd cannot know which
//! server is behind the proxy, so it tries the path with and without each step.

use std::borrow::Cow;

use memchr::{memchr, memmem};
use percent_encoding::percent_decode;
use smallvec::{SmallVec, smallvec};

use super::Refusal;

/// An honest path has a few readings at most. These bound the work that a crafted one makes.
const MAX_READINGS: usize = 32;
const MAX_READ_BYTES: usize = 256 << 10;

/// Each is decoded and in lower case, with no doubled or final slash. They are all different.
pub(super) type Readings<'a> = SmallVec<[Cow<'a, [u8]>; 1]>;

/// It gives `None` if it would change nothing.
type Step = fn(&[u8]) -> Option<Vec<u8>>;

enum TakenBy {
    Some,
    All,
}

/// In the order in which servers take them.
const STEPS: [(TakenBy, Step); 15] = [
    (TakenBy::Some, without_fragment),
    (TakenBy::Some, with_forward_slashes),
    (TakenBy::Some, without_host),
    (TakenBy::Some, without_parameters),
    (TakenBy::Some, with_single_slashes),
    (TakenBy::Some, without_dots),
    (TakenBy::All, decoded),
    (TakenBy::Some, with_forward_slashes),
    (TakenBy::Some, without_host),
    (TakenBy::Some, without_parameters),
    (TakenBy::Some, with_single_slashes),
    (TakenBy::Some, without_dots),
    (TakenBy::All, with_single_slashes),
    (TakenBy::All, without_final_slash),
    (TakenBy::All, in_lower_case),
];

/// The paths that a limit is for.
#[derive(Clone, Debug)]
pub(crate) struct Paths {
    /// `path` or `path_prefix`.
    pub(crate) setting: &'static str,
    pub(crate) text: String,
    /// As a reading would have it. It is empty for the root.
    start: Vec<u8>,
    is_whole_segments: bool,
}

impl Paths {
    /// The path `text`, and those below it.
    pub(crate) fn under(text: &str) -> Option<Self> {
        Some(Self { setting: "path", is_whole_segments: true, ..Self::starting_with(text)? })
    }

    pub(crate) fn starting_with(text: &str) -> Option<Self> {
        let steps: [Step; 5] =
            [decoded, with_single_slashes, without_dots, without_final_slash, in_lower_case];
        let mut start =
            steps.iter().fold(text.as_bytes().to_vec(), |path, step| step(&path).unwrap_or(path));
        start.pop_if(|last| *last == b'/');
        let is_path = text.starts_with('/') && !text.contains(['?', '#']);
        let (setting, is_whole_segments) = ("path_prefix", text.ends_with('/'));
        is_path.then(|| Self { setting, text: text.into(), start, is_whole_segments })
    }

    pub(super) fn hold_any(&self, readings: &Readings) -> bool {
        let mut rests = readings.iter().filter_map(|path| path.strip_prefix(&*self.start));
        rests.any(|rest| !self.is_whole_segments || matches!(rest, [] | [b'/', ..]))
    }
}

/// The readings of a request's `target`.
pub(super) fn readings(target: &[u8]) -> Result<Readings<'_>, Refusal> {
    let mut all: Readings = smallvec![path_of(target)];
    for (taken_by, step) in STEPS {
        let before = all.len();
        for at in (0..before).rev() {
            let Some(changed) = step(&all[at]) else { continue };
            if let TakenBy::All = taken_by {
                all.remove(at);
            }
            if !all.iter().any(|known| **known == changed) {
                all.push(changed.into());
            }
        }
        let is_too_much = || {
            all.len() > MAX_READINGS
                || all.iter().map(|it| it.len()).sum::<usize>() > MAX_READ_BYTES
        };
        if all.len() > before && is_too_much() {
            return Err(Refusal::AmbiguousPath);
        }
    }
    Ok(all)
}

/// The host and the rest of a whole URL.
pub(crate) fn split_url(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let after_scheme =
        url.iter().position(|byte| !byte.is_ascii_alphabetic()).filter(|it| *it > 0)?;
    let rest = url[after_scheme..].strip_prefix(b"://")?;
    Some(memchr(b'/', rest).map_or((rest, b"/"), |at| rest.split_at(at)))
}

/// Without the query, and without the scheme and host that a target may start with. It starts with a slash.
fn path_of(target: &[u8]) -> Cow<'_, [u8]> {
    let path = &target[..memchr(b'?', target).unwrap_or(target.len())];
    match split_url(path).map_or(path, |(_, rest)| rest) {
        path @ [b'/', ..] => path.into(),
        path => [b"/", path].concat().into(),
    }
}

/// Go's server keeps a `#` in the path.
fn without_fragment(path: &[u8]) -> Option<Vec<u8>> {
    memchr(b'#', path).map(|at| path[..at].into())
}

/// As IIS and JavaScript's `URL` have it.
fn with_forward_slashes(path: &[u8]) -> Option<Vec<u8>> {
    let forward = |byte: &u8| if *byte == b'\\' { b'/' } else { *byte };
    path.contains(&b'\\').then(|| path.iter().map(forward).collect())
}

/// JavaScript's `URL` and Python's `urlsplit` take `//x/login` for the path `/login` on the host `x`.
fn without_host(path: &[u8]) -> Option<Vec<u8>> {
    let from_host =
        segments(path.starts_with(b"//").then_some(path)?).skip_while(|it| it.is_empty());
    Some(joined(from_host.skip(1)))
}

/// Tomcat and Jetty drop what follows a `;` in each segment.
fn without_parameters(path: &[u8]) -> Option<Vec<u8>> {
    let names = segments(path).map(|it| &it[..memchr(b';', it).unwrap_or(it.len())]);
    path.contains(&b';').then(|| joined(names))
}

fn with_single_slashes(path: &[u8]) -> Option<Vec<u8>> {
    memmem::find(path, b"//").map(|_| joined(segments(path).filter(|it| !it.is_empty())))
}

/// Resolves `.` and `..`, which Express and most WSGI servers leave in place. A dot may be encoded.
fn without_dots(path: &[u8]) -> Option<Vec<u8>> {
    let is = |segment, dots: &[u8]| percent_decode(segment).eq(dots.iter().copied());
    segments(path).find(|it| is(it, b".") || is(it, b".."))?;
    let mut kept = Vec::new();
    for segment in segments(path).filter(|it| !is(it, b".")) {
        match is(segment, b"..") {
            true => _ = kept.pop(),
            false => kept.push(segment),
        }
    }
    Some(joined(kept.into_iter()))
}

fn decoded(path: &[u8]) -> Option<Vec<u8>> {
    match percent_decode(path).into() {
        Cow::Borrowed(_) => None,
        Cow::Owned(decoded) => Some(decoded),
    }
}

fn without_final_slash(path: &[u8]) -> Option<Vec<u8>> {
    path.strip_suffix(b"/").filter(|rest| !rest.is_empty()).map(Into::into)
}

fn in_lower_case(path: &[u8]) -> Option<Vec<u8>> {
    path.iter().find(|byte| byte.is_ascii_uppercase() || !byte.is_ascii())?;
    let mut lower = Vec::with_capacity(path.len());
    for chunk in path.utf8_chunks() {
        lower
            .extend(chunk.valid().chars().flat_map(char::to_lowercase).collect::<String>().bytes());
        lower.extend(chunk.invalid());
    }
    (lower != path).then_some(lower)
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').skip(1)
}

fn joined<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let path: Vec<_> = segments.flat_map(|it| b"/".iter().chain(it)).copied().collect();
    if path.is_empty() { b"/".into() } else { path }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_path_has_each_reading_once() {
        for (target, expected) in [
            ("/API/Login/?next=/a/../b", "/api/login"),
            ("/CAF%C3%89", "/café"),
            ("https://example.com?/login", "/"),
            ("http://example.com/%6Cogin", "/login"),
            ("login", "/login"),
            ("/.well-known/...", "/.well-known/..."),
            ("/a%3Fb%2541%zz%", "/a?b%41%zz%"),
            ("/a://b/c", "/a:/b/c"),
            ("//x/login", "/login /x/login"),
            ("/cart;jsessionid=1", "/cart /cart;jsessionid=1"),
            ("/a//../b", "/a/../b /a/b /b"),
        ] {
            let all = readings(target.as_bytes()).unwrap();
            assert_eq!(
                all.iter().map(|it| str::from_utf8(it).unwrap()).sorted().join(" "),
                expected
            );
        }
    }

    #[test]
    fn paths_hold_what_any_server_would_route_to_them() {
        let hold = |target: &str| {
            let all = readings(target.as_bytes()).unwrap();
            [
                Paths::starting_with("/login"),
                Paths::under("/Login"),
                Paths::starting_with("/login/"),
            ]
            .map(|it| it.unwrap().hold_any(&all))
        };
        let same = r"/login /LOGIN/ /login/a /;/login /x/..;/login /login;a=b //x/login ///x/login /\x/login /x\..\login
                     /x/%2e%2E/login /x%2F..%2Flogin /login/../x /login/x%2F..%2F..%2Fy /x#/../login /login#a
                     /a%2Fb/../login /x%5C..%5Clogin /.;a/login /x//../login /../login //a@%2flogin";
        for target in same.split_whitespace() {
            assert_eq!(hold(target), [true; 3], "{target}");
        }
        for target in ["/login-help", "/login.php"] {
            assert_eq!(hold(target), [true, false, false], "{target}");
        }
        for target in ["/", "/log", "/x/login", "/?/login", "/%256Cogin", "/x;/login"] {
            assert_eq!(hold(target), [false; 3], "{target}");
        }
        for (prefix, target) in [("/caf%C3%A9", "/café"), ("//café", "/caf%c3%a9")] {
            let all = readings(target.as_bytes()).unwrap();
            assert!(Paths::starting_with(prefix).unwrap().hold_any(&all), "{prefix}");
        }
        assert!(Paths::under("/").unwrap().hold_any(&readings(b"/a").unwrap()));
    }

    #[test]
    fn a_path_that_could_mean_too_many_things_is_refused() {
        let crafted = br"//a;b\c//../d%3Be%5Cf%2F%2F..%2Fg#h";
        assert_eq!(readings(crafted), Err(Refusal::AmbiguousPath));
    }
}
