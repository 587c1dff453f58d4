//! A request's path in one spelling, so that no other spelling gets round a limit.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// The start of the paths that a limit is for.
#[derive(Debug)]
pub(crate) struct Prefix {
    text: String,
    normal: Vec<u8>,
}

impl Prefix {
    pub(crate) fn new(text: &str) -> Option<Self> {
        let is_path = text.starts_with('/') && !text.contains(['?', '#']);
        is_path.then(|| Self { text: text.into(), normal: normalise(text.as_bytes()).into() })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Servers differ on whether letter case matters, and on whether `%2F` divides a path. It holds
    /// a `target` that any of them would take as its own.
    pub(super) fn holds(&self, target: &[u8]) -> bool {
        let starts = |path: &[u8]| {
            path.get(..self.normal.len()).is_some_and(|it| it.eq_ignore_ascii_case(&self.normal))
        };
        let path = path_of(target);
        starts(&normalise(target))
            || path.contains(&b'%')
                && starts(&resolve(segments(path).map(|it| percent_decode(it).into())))
    }
}

/// The path of a request's `target`: decoded, and with no `.`, `..` or doubled slash.
pub(super) fn normalise(target: &[u8]) -> Cow<'_, [u8]> {
    let path = path_of(target);
    let is_normal = path.starts_with(b"/")
        && !path.contains(&b'%')
        && !path.windows(2).any(|pair| matches!(pair, b"//" | b"/."));
    match is_normal {
        true => path.into(),
        false => resolve(segments(&Cow::from(percent_decode(path))).map(Cow::from)).into(),
    }
}

/// Without the query, and without the scheme and host that a target may start with.
fn path_of(target: &[u8]) -> &[u8] {
    let path = target.split(|byte| matches!(byte, b'?' | b'#')).next().unwrap_or_default();
    let mut parts = path.splitn(4, |byte| *byte == b'/');
    match (parts.next(), parts.next(), parts.next()) {
        (Some(scheme @ [.., b':']), Some([]), Some(host)) => &path[scheme.len() + 2 + host.len()..],
        _ => path,
    }
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

fn resolve<'a>(segments: impl Iterator<Item = Cow<'a, [u8]>>) -> Vec<u8> {
    // It always ends in a slash, and `starts` has the place of each segment before that.
    let (mut path, mut starts, mut is_folder) = (vec![b'/'], Vec::new(), true);
    for segment in segments {
        is_folder = matches!(&*segment, b"" | b"." | b"..");
        if *segment == *b".." {
            path.truncate(starts.pop().unwrap_or(1));
        } else if !is_folder {
            starts.push(path.len());
            path.extend(segment.iter().chain(b"/"));
        }
    }
    path.truncate(path.len() - usize::from(!is_folder));
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_path_becomes_the_one() {
        for (target, path) in [
            ("/login", "/login"),
            ("//%6Cogin?next=/a/../b", "/login"),
            ("/a/.././/login#top", "/login"),
            ("/../%2e%2E/login", "/login"),
            ("/a%2f..%2Flogin", "/login"),
            ("http://example.com//login", "/login"),
            ("https://example.com?/login", "/"),
            ("login", "/login"),
            ("/login/", "/login/"),
            ("/login/a/..", "/login/"),
            ("/.well-known/...", "/.well-known/..."),
            ("/a%3Fb%2541%zz%", "/a?b%41%zz%"),
            ("/a://b/c", "/a:/b/c"),
        ] {
            assert_eq!(&*normalise(target.as_bytes()), path.as_bytes(), "{target}");
        }
    }

    #[test]
    fn a_prefix_holds_what_any_server_would_route_to_it() {
        let holds = |prefix, target: &str| Prefix::new(prefix).unwrap().holds(target.as_bytes());
        for target in ["/api/", "/API/x", "/x/../api/x", "/api%2Fx", "/api/x%2F..%2F..%2Fy"] {
            assert!(holds("/api/", target), "{target}");
        }
        for target in ["/api", "/apis/", "/x/api/", "/api/../x", "/?/api/", "/%2561pi/"] {
            assert!(!holds("/api/", target), "{target}");
        }
        assert!(holds("/caf%C3%A9", "/café") && holds("//café", "/caf%c3%a9"));
    }
}
