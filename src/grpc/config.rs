//! `ExportConfig`, `DiffConfig` and `ApplyConfig`. A file may have a million entries, so they all come in pieces,
//! which are made off the threads that decide.

use std::fmt;
use std::sync::Arc;

use futures_util::Stream;
use itertools::Itertools;
use limiter_core::Error;
use limiter_core::policy::{CatalogSnapshot, Change, Difference, Fate, Loss, Scope};
use limiter_store::plumbing::stream_sender::{PIECE_BYTES, StreamSender, pieces_of};
use limiter_store::{Changed, blocking};
use prost::Message;
use tonic::Streaming;

use super::sent_config::{SentConfig, scope_of};
use super::{GrpcService, proto};
use crate::auth::Caller;
use crate::check::{self, ChecksByName};
use crate::config::{self, ConfigFile, Setup};

impl GrpcService {
    pub(super) fn export(
        &self,
        caller: Caller,
        team: String,
    ) -> impl Stream<Item = Result<proto::ExportConfigResponse, Error>> + use<> {
        let grpc = self.clone();
        pieces_of(async move |sender| {
            let scope = scope_of(Some(&*team).filter(|it| !it.is_empty()), &caller)?;
            let in_force = grpc.latest().await;
            let export = move || {
                let Setup { catalog, checks } = in_force.within(&scope);
                let mut out = TextSender { sender, text: String::new() };
                config::export(&catalog, &checks, &mut out).and_then(|()| out.flush())
            };
            blocking(export).await?.map_err(Error::cut_short)
        })
    }

    pub(super) fn diff(
        &self,
        caller: Caller,
        pieces: Streaming<proto::DiffConfigRequest>,
    ) -> impl Stream<Item = Result<proto::DiffConfigResponse, Error>> + use<> {
        let grpc = self.clone();
        pieces_of(async move |sender| {
            let ((file, scope), before) =
                (grpc.read_file(&caller, pieces).await?, grpc.latest().await);
            grpc.service.store.check_credits(file.policies.policy_with_credits())?;
            let now = grpc.service.store.limiter.step_time();
            let (after, before, scope) =
                blocking(move || (before.with(file, &scope, now), before, scope)).await?;
            grpc.send_differences([before, after?], scope, sender).await
        })
    }

    pub(super) fn apply(
        &self,
        caller: Caller,
        pieces: Streaming<proto::DiffConfigRequest>,
    ) -> impl Stream<Item = Result<proto::DiffConfigResponse, Error>> + use<> {
        let grpc = self.clone();
        pieces_of(async move |sender| {
            let (ConfigFile { policies, checks }, scope) = grpc.read_file(&caller, pieces).await?;
            let (own, own_scope, by) = (grpc.clone(), scope.clone(), caller.author());
            // The checks must follow the policies, even if the caller goes away.
            let applying = tokio::spawn(async move {
                let change = Change::ApplyFile(policies.into()).within(&own_scope);
                let change = own.service.store.change(change, by.clone());
                let checks = |old: &ChecksByName| check::replaced_within(old, &own_scope, checks);
                own.checks.replace(checks, change, &by).await
            });
            let (Changed { before, after }, [old, new]) =
                applying.await.map_err(Error::cut_short)??;
            let both = [(before.catalog.clone(), old), (after, new)];
            grpc.send_differences(
                both.map(|(catalog, checks)| Setup { catalog, checks }),
                scope,
                sender,
            )
            .await
        })
    }

    async fn read_file(
        &self,
        caller: &Caller,
        pieces: Streaming<proto::DiffConfigRequest>,
    ) -> Result<(ConfigFile, Scope), Error> {
        let (sent, caller) = (SentConfig::receive(pieces).await?, caller.clone());
        let (limiter, checks) = (self.service.store.limiter.clone(), self.checks.in_force());
        blocking(move || {
            sent.read(&caller, (&limiter.snapshot().catalog, &checks), limiter.registry())
        })
        .await?
    }

    async fn send_differences(
        &self,
        both: [Setup; 2],
        scope: Scope,
        sender: StreamSender<proto::DiffConfigResponse>,
    ) -> Result<(), Error> {
        let changes = sender.clone();
        let send = move || {
            let [before, after] = both.map(|it| it.within(&scope));
            send_changes(before.differences(&after), &changes)
                .map(|()| [before.catalog, after.catalog])
        };
        let [catalog, after] = blocking(send).await??;
        let snapshot = Arc::new(CatalogSnapshot { catalog, ..CatalogSnapshot::default() });
        for losses in self.service.store.losses(snapshot, after).await?.chunks(1000) {
            let losses = losses.iter().map(to_loss).collect();
            sender.send(proto::DiffConfigResponse { changes: Vec::new(), losses }).await?;
        }
        Ok(())
    }

    /// What is in force, with other daemons' latest changes unless the store is down.
    async fn latest(&self) -> Setup {
        _ = self.service.store.catalog.catch_up().await;
        Setup {
            catalog: self.service.store.limiter.snapshot().catalog.clone(),
            checks: self.checks.in_force(),
        }
    }
}

/// Sends what is written to it.
struct TextSender {
    sender: StreamSender<proto::ExportConfigResponse>,
    text: String,
}

impl TextSender {
    fn flush(&mut self) -> fmt::Result {
        let text = std::mem::take(&mut self.text);
        self.sender.blocking_send(proto::ExportConfigResponse { text }).map_err(|_| fmt::Error)
    }
}

impl fmt::Write for TextSender {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text += text;
        if self.text.len() >= PIECE_BYTES { self.flush() } else { Ok(()) }
    }
}

fn send_changes<'a>(
    differences: impl Iterator<Item = Difference<'a>>,
    sender: &StreamSender<proto::DiffConfigResponse>,
) -> Result<(), Error> {
    let mut changes = differences.map(to_change).peekable();
    while changes.peek().is_some() {
        let mut bytes = 0;
        let some = changes.by_ref().take_while_inclusive(|change| {
            bytes += change.encoded_len();
            bytes < PIECE_BYTES
        });
        sender.blocking_send(proto::DiffConfigResponse {
            changes: some.collect(),
            losses: Vec::new(),
        })?;
    }
    Ok(())
}

fn to_change(difference: Difference) -> proto::ConfigChange {
    let ([before, after], Difference { policy, kind, name, fate, .. }) =
        (difference.texts(), difference);
    let fate = fate.map(to_fate).unwrap_or_default().into();
    proto::ConfigChange {
        policy: policy.into(),
        kind: kind.into(),
        name: name.into(),
        before,
        after,
        fate,
    }
}

fn to_loss(Loss { policy, fate, keys }: &Loss) -> proto::UsageLoss {
    proto::UsageLoss { policy: policy.to_string(), fate: to_fate(*fate).into(), keys: *keys }
}

fn to_fate(fate: Fate) -> proto::Fate {
    match fate {
        Fate::StartedFresh => proto::Fate::StartedFresh,
        Fate::Retired => proto::Fate::Dropped,
    }
}
