//! Envoy's service, called with Envoy's own messages. The rules here count by the year, so that no window ends during a test.

mod addresses;
mod borrowing;
mod calendar;
mod control_plane;
mod counting;
mod folders;
mod lists;
mod loading;
mod matching;
mod proxy;
mod seeing;
mod settings;
mod stand_in;
mod windows;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{
    Entry, RateLimitOverride,
};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::UInt64Value;

use crate::support::*;

struct Gateway {
    daemon: Daemon,
    scratch: Scratch,
}

/// A file of the domain `test`, in which `5/y` is short for a rate_limit of five a year.
fn file(descriptors: &str) -> String {
    let words = descriptors.split(' ').map(|word| match word.split_once("/y") {
        Some((count, rest)) => {
            format!("rate_limit: {{ unit: year, requests_per_unit: {count} }}{rest}")
        }
        None => word.into(),
    });
    format!("domain: test\ndescriptors:\n{}\n", words.collect::<Vec<_>>().join(" "))
}

/// Takes apart `key=value key=value`, after which `x3` gives hits, `x-3` negative hits, and
/// `@5,6` a limit of 5 in unit 6.
fn descriptor(text: &str) -> RateLimitDescriptor {
    let mut descriptor = RateLimitDescriptor::default();
    for word in text.split_whitespace() {
        if let Some((key, value)) = word.split_once('=') {
            descriptor.entries.push(Entry { key: key.into(), value: value.into() });
        } else if let Some((count, unit)) = word.strip_prefix('@').and_then(|it| it.split_once(','))
        {
            descriptor.limit = Some(RateLimitOverride {
                requests_per_unit: count.parse().unwrap(),
                unit: unit.parse().unwrap(),
            });
        } else {
            descriptor.is_negative_hits = word.starts_with("x-");
            descriptor.hits_addend =
                Some(UInt64Value { value: word.trim_start_matches(['x', '-']).parse().unwrap() });
        }
    }
    descriptor
}

/// Descriptors apart by `|`.
fn request(descriptors: &str) -> RateLimitRequest {
    RateLimitRequest {
        domain: "test".into(),
        descriptors: descriptors.split('|').map(descriptor).collect(),
        hits_addend: 0,
    }
}

/// The overall code, then each status as remaining/limit, with `!` if it is over.
fn summary(response: &RateLimitResponse) -> String {
    let status = |it: &DescriptorStatus| {
        let limit =
            it.current_limit.as_ref().map_or("none".into(), |it| it.requests_per_unit.to_string());
        format!(" {}/{limit}{}", it.limit_remaining, if it.code() == Code::Ok { "" } else { "!" })
    };
    response.overall_code().as_str_name().to_owned()
        + &response.statuses.iter().map(status).collect::<String>()
}

async fn ask_over(
    channel: tonic::transport::Channel,
    request: RateLimitRequest,
) -> Result<RateLimitResponse, tonic::Status> {
    Ok(RateLimitServiceClient::new(channel).should_rate_limit(request).await?.into_inner())
}

impl Gateway {
    fn start(descriptors: &str, flags: &[&str]) -> Self {
        let scratch = Scratch::new();
        let path = scratch.write("rules.yaml", file(descriptors));
        Self { daemon: Daemon::start(&[&["--envoy-config", &path], flags].concat()), scratch }
    }

    async fn send(&self, request: RateLimitRequest) -> Result<RateLimitResponse, tonic::Status> {
        ask_over(self.daemon.rpc().0, request).await
    }

    /// Sends each request in turn, and checks the summary of its response.
    async fn expect(&self, exchanges: &[(&str, &str)]) {
        for (number, (descriptors, expected)) in exchanges.iter().enumerate() {
            let response = self.send(request(descriptors)).await.unwrap();
            assert_eq!(&summary(&response), expected, "request {number}: {descriptors}");
        }
    }

    async fn rewrite(&self, descriptors: &str, loads: bool) {
        self.daemon
            .reload("envoy_config", loads, || {
                _ = self.scratch.write("rules.yaml", file(descriptors))
            })
            .await;
    }
}
