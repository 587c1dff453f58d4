use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;

/// A key by the client's address, which the client cannot forge.
///
/// `X-Forwarded-For` is read from its end, and only as far as it was written by proxies that are trusted. axum has
/// the `peer` in its `ConnectInfo`.
pub fn client_address(
    peer: IpAddr,
    headers: &HeaderMap,
    is_trusted: impl Fn(IpAddr) -> bool,
) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").into_iter();
    let mut hops = lines.flat_map(|it| it.as_bytes().split(|it| *it == b',')).rev();
    let mut address = peer.to_canonical();
    while is_trusted(address)
        && let Some(earlier) = hops.next().and_then(parse)
    {
        address = earlier.to_canonical();
    }
    address
}

fn parse(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let with_port = || hop.parse::<SocketAddr>().ok().map(|it| it.ip());
    hop.trim_matches(['[', ']']).parse().ok().or_else(with_port)
}
