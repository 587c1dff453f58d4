//! gRPC's health service. tonic's own refuses to watch a name that it does not know, where the
//! protocol asks for `SERVICE_UNKNOWN`.

use std::future::ready;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

use super::ending::Ending;

pub(super) struct Health {
    /// The empty name stands for the whole daemon.
    pub(super) services: Vec<&'static str>,
}

impl Health {
    fn status(
        &self,
        request: &Request<HealthCheckRequest>,
    ) -> Result<(ServingStatus, Ending), Status> {
        let ending = request.extensions().get::<Ending>().cloned();
        let ending = ending.ok_or_else(|| Status::internal("the call has no connection"))?;
        let status = if !self.services.contains(&&*request.get_ref().service) {
            ServingStatus::ServiceUnknown
        } else if ending.is_shutting_down() {
            ServingStatus::NotServing
        } else {
            ServingStatus::Serving
        };
        Ok((status, ending))
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request)? {
            (ServingStatus::ServiceUnknown, _) => Err(Status::not_found("service not registered")),
            (status, _) => Ok(Response::new(response(status))),
        }
    }

    /// The only change that there can be is the shutdown, so the stream ends with that.
    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (status, ending) = self.status(&request)?;
        let last = async move {
            tokio::select! {
                biased;
                () = ending.shutdown(), if status == ServingStatus::Serving => {
                    Ok(response(ServingStatus::NotServing))
                }
                end = ending.of_streams() => Err(end),
            }
        };
        Ok(Response::new(
            stream::once(ready(Ok(response(status)))).chain(stream::once(last)).boxed(),
        ))
    }
}

fn response(status: ServingStatus) -> HealthCheckResponse {
    HealthCheckResponse { status: status.into() }
}
