//! From a request's headers to the method that answers it, if its token allows.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, Request, Response, Uri};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataValue;
use tonic_reflection::pb::{v1, v1alpha};
use tonic_reflection::server::Builder;

use super::direct::{self, Direct};
use super::health::{self, Health, HealthServer};
use super::{Apis, Server, stream};
use crate::auth::{Caller, Peer, Role, bearer};
use crate::envoy::{self, EnvoyService};
use crate::grpc::{self, GrpcService};
use crate::service::Service;

pub(super) const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

type Reply = BoxFuture<'static, Result<Response<Body>, Infallible>>;
pub(super) type Handler = Arc<dyn Fn(Request<Body>) -> Reply + Send + Sync>;

/// Each worker has its own, so that workers share no counter.
pub(super) struct Router {
    pub(super) server: Arc<Server>,
    pub(super) service: Service,
    /// By path.
    methods: HashMap<String, Arc<Method>>,
}

pub(super) struct Method {
    pub(super) path: Uri,
    pub(super) name: String,
    /// Those besides `admin` that may call it. With no list, it needs no token.
    roles: Option<&'static [Role]>,
    /// Whether the client sends any number of messages, and not just one.
    pub(super) takes_stream: bool,
    pub(super) handler: Handler,
    pub(super) direct: Option<Box<dyn Direct>>,
}

impl Method {
    /// A request for its `handler`.
    pub(super) fn request(&self, body: Body, caller: Caller) -> Request<Body> {
        let mut request = Request::new(body);
        *request.uri_mut() = self.path.clone();
        request.extensions_mut().insert(caller);
        request
    }

    /// Its caller, if the token in these `headers` may call it.
    pub(super) fn admit(
        &self,
        server: &Server,
        headers: &HeaderMap,
        peer: &Peer,
    ) -> Result<Caller, Status> {
        match self.roles {
            Some(roles) => server.auth.admit((&self.name, roles), bearer(headers), peer),
            None => Ok(peer.without_token()),
        }
    }

    pub(super) fn is_usage(&self) -> bool {
        self.roles.is_some_and(|it| it.contains(&Role::Use))
    }

    pub(super) fn is_admin(&self) -> bool {
        self.roles.is_some() && !self.is_usage()
    }
}

/// Generated services are always ready.
fn handler(
    service: impl tower::Service<Request<Body>, Future = Reply> + Clone + Send + Sync + 'static,
) -> Handler {
    Arc::new(move |request| service.clone().call(request))
}

/// The methods that an encoded descriptor declares, open to anyone.
fn declared(descriptor: &[u8], handler: Handler) -> anyhow::Result<Vec<Method>> {
    let mut methods = Vec::new();
    for file in FileDescriptorSet::decode(descriptor)?.file {
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                methods.push(Method {
                    path: path.parse()?,
                    name: method.name().into(),
                    roles: None,
                    takes_stream: method.client_streaming(),
                    handler: handler.clone(),
                    direct: None,
                });
            }
        }
    }
    Ok(methods)
}

fn limiter_methods(api: GrpcService) -> anyhow::Result<Vec<Method>> {
    let mut methods = declared(grpc::DESCRIPTOR, handler(api.clone().into_server()))?;
    for method in &mut methods {
        let name = &*method.name;
        method.roles = Some(grpc::roles(name).with_context(|| format!("{name} has no roles"))?);
        match name {
            "Allow" => method.direct = Some(Box::new(api.clone())),
            "AllowStream" => method.handler = stream::handler(api.clone()),
            _ => {}
        }
    }
    Ok(methods)
}

fn envoy_methods(api: EnvoyService) -> anyhow::Result<Vec<Method>> {
    let mut methods = declared(envoy::proto::DESCRIPTOR, direct::envoy_by_tonic(api.clone()))?;
    for method in &mut methods {
        method.roles = Some(&[Role::Use]);
        method.direct = Some(Box::new(api.clone()));
    }
    Ok(methods)
}

/// Health, and reflection for the services that `descriptors` declare.
fn standard_methods(health: Health, descriptors: &[&[u8]]) -> anyhow::Result<Vec<Method>> {
    let reflection = || {
        let all = descriptors.iter().chain([&health::DESCRIPTOR]);
        all.fold(Builder::configure(), |builder, it| {
            builder.register_encoded_file_descriptor_set(it)
        })
    };
    let services = [
        declared(health::DESCRIPTOR, handler(HealthServer::new(health)))?,
        declared(v1::FILE_DESCRIPTOR_SET, handler(reflection().build_v1()?))?,
        declared(v1alpha::FILE_DESCRIPTOR_SET, handler(reflection().build_v1alpha()?))?,
    ];
    Ok(services.into_iter().flatten().collect())
}

impl Router {
    pub(super) fn new(server: Arc<Server>) -> anyhow::Result<Self> {
        let (store, waiting) = (server.store.clone(), server.waiting.clone());
        let service = Service { store, waiting, recorder: server.observer.recorder() };
        let (mut methods, mut services, mut descriptors) = (Vec::new(), vec![""], Vec::new());
        if server.apis == Apis::All {
            let (envoy, checks) = (server.envoy.clone(), server.checks.clone());
            methods.extend(limiter_methods(GrpcService {
                service: service.clone(),
                envoy,
                checks,
            })?);
            services.push(grpc::SERVICE_NAME);
            descriptors.push(grpc::DESCRIPTOR);
        }
        if let Some(rules) = server.envoy.clone() {
            methods.extend(envoy_methods(EnvoyService::new(rules, service.clone()))?);
            services.extend([envoy::SERVICE_NAME, envoy::HEALTH_NAME]);
            descriptors.push(envoy::proto::DESCRIPTOR);
        }
        methods
            .extend(standard_methods(Health { services, server: server.clone() }, &descriptors)?);
        let methods = methods.into_iter().map(|it| (it.path.to_string(), Arc::new(it))).collect();
        Ok(Self { server, service, methods })
    }

    /// The method at `path`, if it takes one message.
    pub(super) fn unary(&self, path: &str) -> Option<&Arc<Method>> {
        self.methods.get(path).filter(|it| !it.takes_stream)
    }

    pub(super) fn route(
        &self,
        path: &str,
        headers: &HeaderMap,
        peer: &Peer,
    ) -> Result<(&Arc<Method>, Caller), Status> {
        let method = self.methods.get(path).ok_or_else(|| self.unknown(path))?;
        let caller = method.admit(&self.server, headers, peer)?;
        match headers.get(ENCODING) {
            Some(encoding) if encoding != "identity" => Err(compressed()),
            _ => Ok((method, caller)),
        }
    }

    fn unknown(&self, path: &str) -> Status {
        let service_of = |path: &str| path.rsplit_once('/').map(|(service, _)| service.to_owned());
        Status::unimplemented(
            match self.methods.keys().any(|it| service_of(it) == service_of(path)) {
                true => "there is no such method here",
                false => "there is no such service here",
            },
        )
    }
}

fn compressed() -> Status {
    let mut status = Status::unimplemented("compressed messages are not accepted");
    status.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("identity"));
    status
}
