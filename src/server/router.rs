//! From a request's path to the service that answers it, if its token allows.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::pb::{v1, v1alpha};

use super::{Server, Stopping};
use crate::envoy;
use crate::grpc::codec::Codec;
use crate::grpc::{self, MAX_MESSAGE_BYTES, Peer};
use crate::service::Service;

type Request = http::Request<Incoming>;
type Reply = BoxFuture<'static, Result<http::Response<Body>, Infallible>>;
type Handler = Box<dyn Fn(Request) -> Reply + Send + Sync>;

/// Each worker has its own, so that workers share no counter.
pub(super) struct Router {
    pub(super) server: Arc<Server>,
    services: Vec<(&'static str, Handler)>,
}

/// Generated services are always ready.
fn handler(
    service: impl tower::Service<Request, Future = Reply> + Clone + Send + Sync + 'static,
) -> Handler {
    Box::new(move |request| service.clone().call(request))
}

/// In place of the server that envoy-types generates, whose codec cannot be chosen.
fn envoy_handler(service: Arc<envoy::Front>) -> Handler {
    Box::new(move |request| {
        let service = service.clone();
        Box::pin(async move {
            let method = tower::service_fn(|request: tonic::Request<_>| {
                let (service, request) = (&*service, request.into_inner());
                async move { Ok(tonic::Response::new(service.should_rate_limit(&request).await?)) }
            });
            let mut grpc = Grpc::new(Codec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
            Ok(grpc.unary(method, request).await)
        })
    })
}

impl Router {
    pub(super) fn new(
        server: Arc<Server>,
        stopping: &Stopping,
        health: HealthReporter,
    ) -> anyhow::Result<Self> {
        let service = Service { store: server.store.clone(), recorder: server.observer.recorder() };
        let limiter =
            grpc::Front { service: service.clone(), end_streams: stopping.end_streams.clone() };
        let mut services = vec![(grpc::SERVICE_NAME, handler(limiter.into_server()))];
        if let Some(rules) = server.envoy.clone() {
            services
                .push((envoy::SERVICE_NAME, envoy_handler(envoy::Front { rules, service }.into())));
        }
        let health = HealthServer::new(HealthService::from_health_reporter(health));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(grpc::DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        services.extend([
            (health_server::SERVICE_NAME, handler(health)),
            (v1::server_reflection_server::SERVICE_NAME, handler(reflection().build_v1()?)),
            (
                v1alpha::server_reflection_server::SERVICE_NAME,
                handler(reflection().build_v1alpha()?),
            ),
        ]);
        Ok(Self { server, services })
    }

    fn route(&self, mut request: Request, peer: &Peer) -> Reply {
        let path = request.uri().path();
        let (name, method) =
            path.strip_prefix('/').and_then(|it| it.split_once('/')).unwrap_or_default();
        let Some((name, handler)) = self.services.iter().find(|(known, _)| *known == name) else {
            return refuse(Status::unimplemented("there is no such service here"));
        };
        let access = &self.server.access;
        let allowed = match *name {
            grpc::SERVICE_NAME if !grpc::USAGE_METHODS.contains(&method) => {
                request.extensions_mut().insert(peer.clone());
                access.check_admin(request.headers())
            }
            envoy::SERVICE_NAME if method != envoy::METHOD => {
                Err(Status::unimplemented("there is no such method here"))
            }
            grpc::SERVICE_NAME | envoy::SERVICE_NAME => access.check_caller(request.headers()),
            _ => Ok(()),
        };
        allowed.map_or_else(refuse, |()| handler(request))
    }
}

/// The router as one connection sees it.
pub(super) struct Routed(pub(super) Arc<Router>, pub(super) Peer);

impl hyper::service::Service<Request> for Routed {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Reply;

    fn call(&self, request: Request) -> Reply {
        self.0.route(request, &self.1)
    }
}

fn refuse(status: Status) -> Reply {
    Box::pin(std::future::ready(Ok(status.into_http())))
}
