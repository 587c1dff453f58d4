//! The HTTP port: checks for proxies, and the usage calls for callers that have no gRPC.

mod call;
mod checks;
mod connect;
mod connection;
mod envoy_json;
mod json;
mod lingering;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use call::Unary;
pub(super) use connection::serve;
use http::StatusCode;
use prost_reflect::DescriptorPool;

use super::router::Router;
use crate::{envoy, grpc};

/// One worker's routes.
#[derive(Clone)]
pub(super) struct Routes {
    /// Checks go straight to this, since axum's routing costs as much as deciding one.
    router: Arc<Router>,
    others: axum::Router,
}

pub(super) fn routes(router: Arc<Router>) -> anyhow::Result<Routes> {
    let unary_methods = |descriptor: &[u8]| {
        let pool = DescriptorPool::decode(descriptor)?;
        let methods = pool.services().flat_map(|it| it.methods().collect::<Vec<_>>());
        anyhow::Ok(
            methods.filter_map(|it| Unary::new(&router, it)).map(Arc::new).collect::<Vec<_>>(),
        )
    };
    let mut routes = axum::Router::new()
        .route(&format!("/{}/{{method}}", grpc::SERVICE_NAME), any(connect::unknown_method));
    for method in unary_methods(grpc::DESCRIPTOR)? {
        routes = routes
            .route(method.path(), axum::routing::post(connect::answer).with_state(method.clone()));
    }
    // Without --envoy-config there is no such method.
    for method in unary_methods(envoy::proto::DESCRIPTOR)? {
        routes = routes.route("/json", any(envoy_json::answer).with_state(method));
        routes = routes.route("/healthcheck", get(async || "OK"));
    }
    let hint = "try /check/NAME, or POST /limiter.v1.Limiter/Allow";
    Ok(Routes { router, others: routes.fallback(async move || plain(StatusCode::NOT_FOUND, hint)) })
}

fn plain(status: StatusCode, text: &str) -> Response {
    (status, format!("{text}\n")).into_response()
}
