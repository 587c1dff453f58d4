//! An axum service that limits each `x-user`. The middleware is `limiter-client`'s `RateLimitLayer`,
//! which adds the daemon's headers, answers 429, and waits out any pacing delay.

use std::env;
use std::time::Duration;

use axum::Router;
use limiter_client::{Builder, Client, OnError, RateLimitLayer, Request};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = env::var("LIMITERD_ADDR").unwrap_or("127.0.0.1:50051".into());
    let mut addresses = addresses.split(',');
    let first = Client::builder(addresses.next().unwrap_or_default());
    // `retry` gives each request an id, so that one which is sent again counts once.
    let client = addresses
        .fold(first, Builder::or)
        .timeout(Duration::from_millis(500))
        .retry()
        .connect_lazy()?;

    // When no daemon answers, serve everyone. A login page should refuse everyone instead.
    let fails_closed = env::var("FAIL_CLOSED").is_ok_and(|it| it == "1");
    let on_error = if fails_closed { OnError::Deny } else { OnError::Allow };

    // A real service takes the user from its own authentication.
    let limit = RateLimitLayer::new(&client, on_error, |request| {
        let user = request.headers.get("x-user").filter(|user| !user.is_empty());
        let key = user.map_or("anonymous".into(), |it| String::from_utf8_lossy(it.as_bytes()));
        Some(Request::new(key))
    });
    let app = Router::new().fallback(async || "hello\n").layer(limit);

    let port = env::var("PORT").unwrap_or("8080".into());
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
