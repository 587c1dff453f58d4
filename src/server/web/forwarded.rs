//! The end user's request, as a proxy's question tells of it.

use http::request::Parts;
use http::{HeaderName, HeaderValue, header};
use limiter_core::policy::IpRange;
use smallvec::{SmallVec, smallvec};

use crate::check::{FORWARDED_FOR, ForwardedRequest, Part, Proxy, Refusal, hops_in, split_url};

const FORWARDED_METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
const ORIGINAL_METHOD: HeaderName = HeaderName::from_static("x-original-method");
const ORIGINAL_URL: HeaderName = HeaderName::from_static("x-original-url");

#[derive(Clone, Copy)]
pub(super) struct Forwarded<'a> {
    head: &'a Parts,
    peer: &'a str,
    /// What follows the check's name in the question's path.
    appended: &'a str,
    proxy: Proxy,
    /// Whose headers give what those of `proxy` leave out.
    fallback: Option<Proxy>,
}

impl<'a> Forwarded<'a> {
    /// A proxy sets its own headers, and passes on any others that the end user has sent. So unless the check names
    /// its `proxy`, there is an account by each set of headers. One is true, and a forged one can only add limits.
    pub(super) fn accounts(
        head: &'a Parts,
        peer: &'a str,
        proxy: Option<Proxy>,
        appended: &'a str,
    ) -> SmallVec<[Self; 2]> {
        let by = |proxy, fallback| Self { head, peer, appended, proxy, fallback };
        match proxy {
            None if [ORIGINAL_METHOD, ORIGINAL_URL]
                .iter()
                .any(|it| head.headers.contains_key(it)) =>
            {
                smallvec![
                    by(Proxy::XForwarded, Some(Proxy::IngressNginx)),
                    by(Proxy::IngressNginx, Some(Proxy::XForwarded)),
                ]
            }
            _ => smallvec![by(proxy.unwrap_or(Proxy::XForwarded), None)],
        }
    }

    fn header(&self, name: &HeaderName) -> Result<&'a [u8], Refusal> {
        only(self.head.headers.get_all(name).iter())
    }

    fn told_by(&self, proxy: Proxy, part: &Part) -> Result<&'a [u8], Refusal> {
        let Self { head, peer, appended, .. } = *self;
        let url = || self.header(&ORIGINAL_URL).map(|url| split_url(url).unwrap_or((b"", url)));
        let value = match (proxy, part) {
            (_, Part::Header(name)) => {
                let sent = head.headers.iter().filter(|(sent, _)| reads_as(sent, name));
                match only(sent.map(|(_, value)| value))? {
                    value if proxy == Proxy::Envoy && looks_joined(value) => {
                        return Err(Refusal::RepeatedHeader);
                    }
                    value => value,
                }
            }
            // Envoy sends `X-Forwarded-For` only if it is told to, and its own address would make all users one.
            (Proxy::Envoy, Part::Ip) => b"",
            // A peer on a Unix socket has no address.
            (_, Part::Ip) => IpRange::address(peer).map_or("", |_| peer).as_bytes(),
            (Proxy::XForwarded, Part::Method) => self.header(&FORWARDED_METHOD)?,
            (Proxy::XForwarded, Part::Host) => self.header(&FORWARDED_HOST)?,
            (Proxy::XForwarded, Part::Path) => self.header(&FORWARDED_URI)?,
            (Proxy::IngressNginx, Part::Method) => self.header(&ORIGINAL_METHOD)?,
            (Proxy::IngressNginx, Part::Host) => url()?.0,
            (Proxy::IngressNginx, Part::Path) => url()?.1,
            (Proxy::Envoy, Part::Method) => head.method.as_str().as_bytes(),
            (Proxy::Envoy, Part::Host) => match head.uri.host() {
                Some(host) => host.as_bytes(),
                None => self.header(&header::HOST)?,
            },
            (Proxy::Envoy, Part::Path) => appended.as_bytes(),
        };
        if value.is_empty() { Err(Refusal::MissingValue) } else { Ok(value) }
    }
}

impl ForwardedRequest for Forwarded<'_> {
    fn raw(&self, part: &Part) -> Result<&[u8], Refusal> {
        match (self.told_by(self.proxy, part), self.fallback) {
            (Err(Refusal::MissingValue), Some(other)) => self.told_by(other, part),
            (value, _) => value,
        }
    }

    fn hops(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.head.headers.get_all(FORWARDED_FOR).into_iter().rev();
        lines.flat_map(|line| hops_in(line.as_bytes()))
    }

    fn exactly(&self, part: &Part) -> Result<&[u8], Refusal> {
        match part {
            Part::Header(name) => self.header(name),
            _ => self.raw(part),
        }
    }

    fn is_preflight(&self) -> bool {
        self.raw(&Part::Method) == Ok(b"OPTIONS")
            && [header::ORIGIN, header::ACCESS_CONTROL_REQUEST_METHOD]
                .iter()
                .all(|it| self.head.headers.contains_key(it))
    }
}

fn only<'a>(values: impl Iterator<Item = &'a HeaderValue>) -> Result<&'a [u8], Refusal> {
    // HTTP/2 keeps the spaces around a value, which a server behind the proxy would drop.
    let mut values = values.map(|it| it.as_bytes().trim_ascii());
    match (values.next(), values.next()) {
        (_, Some(_)) => Err(Refusal::RepeatedHeader),
        (None | Some([]), _) => Err(Refusal::MissingValue),
        (Some(value), _) => Ok(value),
    }
}

/// Whether an application may take one name for the other. CGI, WSGI and PHP turn punctuation into `_`.
fn reads_as(sent: &HeaderName, name: &HeaderName) -> bool {
    let (sent, name) = (sent.as_str().bytes(), name.as_str().bytes());
    let as_variable = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'_' };
    sent.len() == name.len() && sent.map(as_variable).eq(name.map(as_variable))
}

/// Envoy joins a repeated header with a bare comma for a check, but hands the application each one apart.
fn looks_joined(value: &[u8]) -> bool {
    value.split(|byte| *byte == b',').skip(1).any(|after| !after.starts_with(b" "))
}
