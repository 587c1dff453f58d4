//! gRPC's health service. tonic's own has no `List`, and refuses to watch a name that it does not know, where the
//! protocol asks for `SERVICE_UNKNOWN`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use proto::health_check_response::ServingStatus;
pub(super) use proto::health_server::HealthServer;
use proto::{
    HealthCheckRequest, HealthCheckResponse, HealthListRequest, HealthListResponse, health_server,
};
use tonic::{Request, Response, Status};

use super::Server;
use super::ending::Ending;

#[allow(unreachable_pub, reason = "the code is generated")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/grpc.health.v1.rs"));
}

pub(super) const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/health.bin"));

/// How soon a watcher hears that the daemon has become ready, or has stopped being so.
const WATCH_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Health {
    /// The empty name stands for the whole daemon.
    pub(super) services: Vec<&'static str>,
    pub(super) server: Arc<Server>,
}

impl Health {
    fn status(&self, service: &str) -> ServingStatus {
        if !self.services.contains(&service) {
            ServingStatus::ServiceUnknown
        } else if self.server.check_ready().is_err() {
            ServingStatus::NotServing
        } else {
            ServingStatus::Serving
        }
    }

    /// Waits until the status is not the `last` one that was told. The stream ends with its connection.
    async fn next_status(
        &self,
        service: &str,
        ending: &Ending,
        last: Option<ServingStatus>,
    ) -> Result<ServingStatus, Status> {
        loop {
            let status = self.status(service);
            if last != Some(status) {
                return Ok(status);
            }
            tokio::select! {
                biased;
                () = ending.shutdown(), if status == ServingStatus::Serving => {}
                end = ending.of_streams() => return Err(end),
                () = tokio::time::sleep(WATCH_EVERY) => {}
            }
        }
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("service not registered")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn list(
        &self,
        _: Request<HealthListRequest>,
    ) -> Result<Response<HealthListResponse>, Status> {
        let status = |name: &&str| {
            (name.to_string(), HealthCheckResponse { status: self.status(name).into() })
        };
        Ok(Response::new(HealthListResponse {
            statuses: self.services.iter().map(status).collect(),
        }))
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let watched = (self.clone(), ending_of(&request)?, request.into_inner().service);
        let statuses = stream::try_unfold((watched, None), async |(watched, last)| {
            let status = watched.0.next_status(&watched.2, &watched.1, last).await?;
            Ok(Some((HealthCheckResponse { status: status.into() }, (watched, Some(status)))))
        });
        Ok(Response::new(statuses.boxed()))
    }
}

fn ending_of(request: &Request<HealthCheckRequest>) -> Result<Ending, Status> {
    request
        .extensions()
        .get()
        .cloned()
        .ok_or_else(|| Status::internal("the call has no connection"))
}
