//! `ExportConfig` and `DiffConfig`. A file may have a million entries, so both come in pieces, which are made
//! off the threads that decide.

use std::fmt;
use std::sync::Arc;

use futures_util::Stream;
use itertools::Itertools;
use limiter_core::Error;
use limiter_core::policy::CatalogSnapshot;
use limiter_core::policy::{Catalog, Change, Difference, Fate, Loss};
use limiter_core::rule::Registry;
use limiter_core::text::Quoted;
use limiter_store::blocking;
use limiter_store::plumbing::stream_sender::{PIECE_BYTES, StreamSender, pieces_of};
use prost::Message;
use tonic::Streaming;

use super::{GrpcService, proto};
use crate::check::{self, ChecksByName};
use crate::config::{self, ConfigFile, MAX_FILE_BYTES};

/// More is of no use in an error, and would not fit in its header.
const MAX_NAME_BYTES: usize = 512;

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
            let (file, (before, checks)) = (whole(pieces).await?, grpc.latest().await);
            let (store, compared, changes) = (&grpc.service.store, before.clone(), sender.clone());
            let limiter = store.limiter.clone();
            let compare =
                move || send_changes(file, limiter.registry(), &compared, &checks, &changes);
            let after = blocking(compare).await??;
            for losses in store.losses(before, after).await?.chunks(1000) {
                let losses = losses.iter().map(to_loss).collect();
                sender.send(proto::DiffConfigResponse { changes: Vec::new(), losses }).await?;
            }
            Ok(())
        })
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

async fn whole(
    mut pieces: Streaming<proto::DiffConfigRequest>,
) -> Result<proto::DiffConfigRequest, Error> {
    let mut next =
        async || pieces.message().await.map_err(|status| Error::cut_short(status.message()));
    let mut file = next().await?.unwrap_or_default();
    while let Some(piece) = next().await? {
        Error::at_most(
            "a config file's bytes",
            MAX_FILE_BYTES as usize,
            file.text.len() + piece.text.len(),
        )?;
        file.text += &piece.text;
    }
    Ok(file)
}

/// Returns the catalog that the file leads to. It is planned as a load is, so that the two cannot differ.
fn send_changes(
    proto::DiffConfigRequest { text, name }: proto::DiffConfigRequest,
    registry: &Registry,
    before: &CatalogSnapshot,
    checks_before: &ChecksByName,
    sender: &StreamSender<proto::DiffConfigResponse>,
) -> Result<Catalog, Error> {
    let name = if name.len() <= MAX_NAME_BYTES { name } else { Quoted(&name).to_string() };
    let parsed = config::parse_config(name, text.trim_start_matches('\u{feff}'), registry);
    let ConfigFile { policies, checks } =
        parsed.map_err(|fault| Error::invalid("cannot load", fault))?;
    drop(text);
    let before = &before.catalog;
    let after =
        before.apply(&Change::LoadFile(policies.into()), |_| {})?.unwrap_or_else(|| before.clone());
    let all = before.differences(&after).chain(check::differences(checks_before, &checks));
    let mut changes = all.sorted_unstable_by_key(Difference::order).map(to_change).peekable();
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
    drop(changes);
    Ok(after)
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
        Fate::Dropped => proto::Fate::Dropped,
    }
}
