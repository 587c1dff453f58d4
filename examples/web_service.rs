//! An axum service that limits each `x-user`, and serves everyone if limiterd is unreachable.

use std::env;
use std::time::Duration;

use axum::{Router, routing::get};
use limiter_client::{Client, OnError, RateLimitLayer, Request};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let limiterd = env::var("LIMITERD_ADDR").unwrap_or("127.0.0.1:50051".into());
    let client = Client::builder(limiterd).timeout(Duration::from_millis(250)).connect_lazy()?;
    let limit = RateLimitLayer::new(&client, OnError::Allow, |request| {
        let user = request.headers.get("x-user").and_then(|user| user.to_str().ok());
        Some(Request::new(user.unwrap_or("anonymous")))
    });
    let app = Router::new().route("/", get(async || "hello\n")).layer(limit);

    let port = env::var("PORT").unwrap_or("8080".into());
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
