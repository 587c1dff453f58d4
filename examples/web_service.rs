//! An axum service that limits each x-user. A real one takes the user from its authentication.

use std::env;

use axum::Router;
use limiter_client::{Client, OnError, RateLimitLayer, Request};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env().connect_lazy()?;
    let limit = RateLimitLayer::new(&client, OnError::Allow, |request| {
        let user = request.headers.get("x-user").map_or(&b"anonymous"[..], |it| it.as_bytes());
        Some(Request::new(String::from_utf8_lossy(user)))
    });

    let app = Router::new().fallback(async || "hello\n").layer(limit);
    let port = env::var("PORT").unwrap_or("8080".into());
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    Ok(axum::serve(listener, app).await?)
}
