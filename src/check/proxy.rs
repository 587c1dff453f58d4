//! The kinds of proxy, by how they tell a check about the end user's request.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Proxy {
    /// `X-Forwarded-Method`, `-Host` and `-Uri`, as Caddy, Traefik and the example for nginx send.
    XForwarded,
    /// `X-Original-Method` and `X-Original-URL`.
    IngressNginx,
    /// The check's own method and host are the end user's, and their path follows the check's name.
    Envoy,
}

impl Proxy {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::XForwarded, Self::IngressNginx, Self::Envoy]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::XForwarded => "x-forwarded",
            Self::IngressNginx => "ingress-nginx",
            Self::Envoy => "envoy",
        }
    }
}
