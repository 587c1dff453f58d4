//! An axum server that only answers 200, for `benches/wire/proxies.py` to measure checks against.
//! Like one of the daemon's workers, it has one thread and mimalloc.

use axum::serve::ListenerExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or_default();
    let listener = tokio::net::TcpListener::bind(address).await?;
    let routes = axum::Router::new().route("/check/{name}", axum::routing::any(async || ()));
    axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes).await
}
