//! Making a unary gRPC call of an HTTP request. The gRPC method does all the work, so the two cannot differ.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};
use http_body_util::{BodyExt, Full};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::connection::Connection;
use super::{browsers, json};
use crate::server::budget::{Chunk, Held};
use crate::server::router::{Method, Router};
use crate::server::wire::deadline::late;
use crate::server::wire::framing::{check_length, frame_encoded, sole_message};

/// A call that takes one message and gives one.
pub(super) struct Unary {
    pub(super) method: Arc<Method>,
    schema: MethodDescriptor,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    Proto,
}

impl Format {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Proto => "application/proto",
        }
    }
}

impl Unary {
    /// Each that a `descriptor` declares and the `router` has.
    pub(super) fn all(router: &Router, descriptor: &[u8]) -> anyhow::Result<Vec<Arc<Self>>> {
        let pool = DescriptorPool::decode(descriptor)?;
        let schemas = pool.services().flat_map(|it| it.methods().collect::<Vec<_>>());
        let new = |schema: MethodDescriptor| {
            let path = format!("/{}/{}", schema.parent_service().full_name(), schema.name());
            Some(Arc::new(Self { method: router.unary(&path)?.clone(), schema }))
        };
        Ok(schemas.filter_map(new).collect())
    }

    pub(super) fn path(&self) -> &str {
        self.method.path.path()
    }

    /// Gives the answer as protobuf.
    pub(super) async fn call(
        &self,
        connection: &Connection,
        headers: &HeaderMap,
        body: Body,
        format: Format,
    ) -> Result<Bytes, Status> {
        let caller = self.method.admit(&connection.server, headers, &connection.peer)?;
        if !caller.has_token() {
            browsers::check_without_token(connection, &self.method, headers)?;
        }
        if headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            return Err(Status::unimplemented(
                "compressed messages are not accepted; the only encoding is identity",
            ));
        }
        let (patience, mut held) =
            (connection.server.limits.patience(), connection.account.hold(0));
        let body = timeout(patience, read(body, &mut held)).await.map_err(|_| late(patience))??;
        connection.has_unread_body.store(false, Relaxed);
        let framed = match format {
            Format::Json => frame_encoded(&json::to_proto(self.schema.input(), &body)?),
            Format::Proto => frame_encoded(&body),
        };
        drop(body);
        let request = self.method.request(tonic::body::Body::new(Full::new(framed)), caller);
        let Ok(response) = (self.method.handler)(request).await;
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        match Status::from_header_map(body.trailers().unwrap_or(&head.headers)) {
            // That is gRPC's code for a message which cannot be decoded.
            Some(it) if it.code() == Code::Internal => Err(Status::invalid_argument(it.message())),
            Some(it) if it.code() != Code::Ok => Err(it),
            _ => sole_message(body.to_bytes()).map_err(|_| Status::internal("there is no answer")),
        }
    }

    /// A 200 with an `answer` that `call` gave.
    pub(super) fn respond(
        &self,
        connection: &Connection,
        answer: Bytes,
        format: Format,
    ) -> Result<Response, Status> {
        let body = match format {
            Format::Json => json::from_proto(self.schema.output(), answer)?.into(),
            Format::Proto => answer,
        };
        let body = Bytes::from_owner(Chunk::new(body, &connection.account));
        Ok(([(header::CONTENT_TYPE, format.content_type())], body).into_response())
    }
}

async fn read(mut body: Body, held: &mut Held) -> Result<BytesMut, Status> {
    let (mut whole, cut_short) =
        (BytesMut::new(), || Status::invalid_argument("the body was cut short"));
    check_length(body.size_hint().lower())?;
    while let Some(frame) = body.frame().await.transpose().map_err(|_| cut_short())? {
        whole.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        held.try_resize(check_length(whole.len() as u64)?)?;
    }
    Ok(whole)
}
