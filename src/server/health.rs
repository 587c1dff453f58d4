//! gRPC's health service. tonic's own refuses to watch a name that it does not know, where the
//! protocol asks for `SERVICE_UNKNOWN`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use limiter_store::storage::CatalogStore;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

use super::ending::Ending;

/// How soon a watcher hears that the daemon has become ready, or has stopped being so.
const WATCH_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Health {
    /// The empty name stands for the whole daemon.
    pub(super) services: Vec<&'static str>,
    pub(super) catalog: Arc<dyn CatalogStore>,
}

impl Health {
    fn status(&self, service: &str, ending: &Ending) -> ServingStatus {
        if !self.services.contains(&service) {
            ServingStatus::ServiceUnknown
        } else if ending.is_shutting_down() || self.catalog.check_ready().is_err() {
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
            let status = self.status(service, ending);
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
        match self.status(&request.get_ref().service, &ending_of(&request)?) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("service not registered")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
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
