//! `ExportConfig`, `DiffConfig` and `ApplyConfig`. A file may have a million entries, so they all come in pieces,
//! which are made off the threads that decide.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use futures_util::Stream;
use itertools::Itertools;
use limiter_core::Error;
use limiter_core::policy::CatalogSnapshot;
use limiter_core::policy::{Change, Difference, Fate, Loss};
use limiter_core::text::Quoted;
use limiter_store::plumbing::stream_sender::{PIECE_BYTES, StreamSender, pieces_of};
use limiter_store::{Changed, blocking};
use prost::Message;
use tonic::{Request, Streaming};

use super::admin::open;
use super::{GrpcService, proto};
use crate::check::ChecksByName;
use crate::config::{self, ConfigFile, MAX_FILE_BYTES, Setup};

/// More is of no use in an error, and would not fit in its header.
const MAX_NAME_BYTES: usize = 512;
const MAX_TEXTS: usize = 10_000;

impl GrpcService {
    pub(super) fn export(
        &self,
    ) -> impl Stream<Item = Result<proto::ExportConfigResponse, Error>> + use<> {
        let grpc = self.clone();
        pieces_of(async move |sender| {
            let (snapshot, checks) = grpc.latest().await;
            let export = move || {
                let mut out = TextSender { sender, text: String::new() };
                config::export(&snapshot.catalog, &checks, &mut out).and_then(|()| out.flush())
            };
            blocking(export).await?.map_err(Error::cut_short)
        })
    }

    pub(super) fn diff(
        &self,
        pieces: Streaming<proto::DiffConfigRequest>,
    ) -> impl Stream<Item = Result<proto::DiffConfigResponse, Error>> + use<> {
        let grpc = self.clone();
        pieces_of(async move |sender| {
            let (file, (snapshot, checks)) = (grpc.read_file(pieces).await?, grpc.latest().await);
            let before = Setup { catalog: snapshot.catalog.clone(), checks };
            let now = grpc.service.store.limiter.step_time();
            let (after, before) = blocking(move || (before.with(file, now), before)).await?;
            grpc.send_differences(snapshot, before.checks, after?, sender).await
        })
    }

    pub(super) fn apply(
        &self,
        request: Request<Streaming<proto::DiffConfigRequest>>,
    ) -> impl Stream<Item = Result<proto::DiffConfigResponse, Error>> + use<> {
        let (grpc, (by, pieces)) = (self.clone(), open(request));
        pieces_of(async move |sender| {
            let ConfigFile { policies, checks } = grpc.read_file(pieces).await?;
            let (checks, checks_before) = (Arc::new(checks), grpc.checks.in_force());
            let (own, new_checks) = (grpc.clone(), checks.clone());
            // The checks must follow the policies, even if the caller goes away.
            let applying = tokio::spawn(async move {
                let change =
                    own.service.store.change(Change::ApplyFile(policies.into()), by.clone());
                own.checks.replace(new_checks, change, &by).await
            });
            let Changed { before, after } = applying.await.map_err(Error::cut_short)??;
            let after = Setup { catalog: after, checks };
            grpc.send_differences(before, checks_before, after, sender).await
        })
    }

    async fn read_file(
        &self,
        pieces: Streaming<proto::DiffConfigRequest>,
    ) -> Result<ConfigFile, Error> {
        let (name, texts) = whole(pieces).await?;
        let name = if name.len() <= MAX_NAME_BYTES { name } else { Quoted(&name).to_string() };
        let limiter = self.service.store.limiter.clone();
        let parse = move || {
            let text = texts.get("").map_or("", |it| it.trim_start_matches('\u{feff}'));
            config::parse_config(name, text, limiter.registry(), &mut |list| {
                let text = texts.get(list).filter(|_| !list.is_empty());
                config::parse_list(
                    list,
                    text.with_context(|| format!("the list {} was not sent", Quoted(list)))?,
                )
            })
        };
        blocking(parse).await?.map_err(|fault| Error::invalid("cannot load", fault))
    }

    async fn send_differences(
        &self,
        snapshot: Arc<CatalogSnapshot>,
        checks: Arc<ChecksByName>,
        after: Setup,
        sender: StreamSender<proto::DiffConfigResponse>,
    ) -> Result<(), Error> {
        let (before, changes) =
            (Setup { catalog: snapshot.catalog.clone(), checks }, sender.clone());
        let send = move || {
            send_changes(before.differences(&after), &changes).map(|()| after.catalog.clone())
        };
        let after = blocking(send).await??;
        for losses in self.service.store.losses(snapshot, after).await?.chunks(1000) {
            let losses = losses.iter().map(to_loss).collect();
            sender.send(proto::DiffConfigResponse { changes: Vec::new(), losses }).await?;
        }
        Ok(())
    }

    /// What is in force, with other daemons' latest changes unless the store is down.
    async fn latest(&self) -> (Arc<CatalogSnapshot>, Arc<ChecksByName>) {
        _ = self.service.store.catalog.catch_up().await;
        (self.service.store.limiter.snapshot(), self.checks.in_force())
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

/// The file's name, and the text of each list. That of the file itself is under the empty name.
async fn whole(
    mut pieces: Streaming<proto::DiffConfigRequest>,
) -> Result<(String, BTreeMap<String, String>), Error> {
    let (mut name, mut texts, mut bytes) = (None, BTreeMap::<_, String>::new(), 0);
    while let Some(piece) =
        pieces.message().await.map_err(|status| Error::cut_short(status.message()))?
    {
        bytes += piece.text.len() + piece.list.len();
        Error::at_most("a config file's bytes", MAX_FILE_BYTES as usize, bytes)?;
        name.get_or_insert(piece.name);
        *texts.entry(piece.list).or_default() += &piece.text;
        Error::at_most("a config file and its lists", MAX_TEXTS, texts.len())?;
    }
    Ok((name.unwrap_or_default(), texts))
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
