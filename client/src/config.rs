//! The admin calls that are about a whole config file.

use tokio_stream::{Stream, StreamExt};

use crate::pieces::PIECE_BYTES;
use crate::{Client, Error, proto};

/// The text of a config file or of a folder's files, with that of each list which they name. A file's text alone
/// converts into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConfigText(Vec<proto::DiffConfigRequest>);

impl<T: Into<String>> From<T> for ConfigText {
    fn from(text: T) -> Self {
        Self::of_team("", text)
    }
}

impl ConfigText {
    /// One team's file, which speaks for that team alone.
    pub fn of_team(team: impl Into<String>, text: impl Into<String>) -> Self {
        Self(vec![proto::DiffConfigRequest {
            team: team.into(),
            text: text.into(),
            ..Default::default()
        }])
    }

    /// A whole folder: each team's name, with the text of its file.
    pub fn of_folder(
        files: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let files = files.into_iter().flat_map(|(team, text)| Self::of_team(team, text).0);
        Self(files.map(|it| proto::DiffConfigRequest { folder: true, ..it }).collect())
    }

    /// Adds the list that `block_files` or `exempt_files` has this `name` for.
    pub fn with_list(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.0.push(proto::DiffConfigRequest {
            list: name.into(),
            text: text.into(),
            ..Default::default()
        });
        self
    }
}

/// What applying a config file does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigDiff {
    /// By policy, and then the checks.
    pub changes: Vec<ConfigChange>,
    /// One for each policy that sets usage aside.
    pub losses: Vec<UsageLoss>,
}

/// An entry that would be added, changed or removed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigChange {
    /// Empty for a check, and `*` for the access list of every policy.
    pub policy: String,
    /// `policy`, `tier`, `override`, `access` or `check`.
    pub kind: String,
    /// The name of the tier or the check, or the key.
    pub name: String,
    /// The entry as it is, for people to read.
    pub before: Option<String>,
    /// The entry as it would be.
    pub after: Option<String>,
    /// Set if the usage of the policy's keys, or of the override's, is set aside.
    pub fate: Option<Fate>,
}

/// Why a change sets usage aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// The usage cannot carry over, so it is set aside.
    StartedFresh,
    /// Its policy goes out of force.
    Dropped,
}

/// The usage that one policy sets aside.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UsageLoss {
    /// The policy's name.
    pub policy: String,
    /// Why.
    pub fate: Fate,
    /// How many keys that is, unless the shared store could not be scanned.
    pub keys: Option<u64>,
}

impl Client {
    /// What is in force, without the entries that end, as the parts of a config file.
    pub async fn export_config(
        &self,
    ) -> Result<impl Stream<Item = Result<String, Error>> + use<>, Error> {
        self.export_team("").await
    }

    /// The same for the policies and checks of one `team`. The empty name means all.
    pub async fn export_team(
        &self,
        team: &str,
    ) -> Result<impl Stream<Item = Result<String, Error>> + use<>, Error> {
        let request = proto::ExportConfigRequest { team: team.into() };
        let pieces =
            self.call_for_pieces(request, async |mut stub, it| stub.export_config(it).await);
        Ok(pieces.await?.map(|piece| Ok(piece?.text)))
    }

    /// What applying a config file with this `text` would change. A fault in it is given under its `name`.
    pub async fn diff_config(
        &self,
        name: &str,
        text: impl Into<ConfigText>,
    ) -> Result<ConfigDiff, Error> {
        let file = in_pieces(name.into(), text.into());
        whole(self.call_for_pieces(file, async |mut stub, it| stub.diff_config(it).await).await?)
            .await
    }

    /// Makes what is in force equal to such a file, and returns what that changed.
    pub async fn apply_config(
        &self,
        name: &str,
        text: impl Into<ConfigText>,
    ) -> Result<ConfigDiff, Error> {
        let file = in_pieces(name.into(), text.into());
        whole(self.call_for_pieces(file, async |mut stub, it| stub.apply_config(it).await).await?)
            .await
    }
}

fn in_pieces(mut name: String, texts: ConfigText) -> impl Stream<Item = proto::DiffConfigRequest> {
    let pieces = texts.0.into_iter().flat_map(|mut whole| {
        // Even an empty text gets a piece.
        let (text, mut next) = (std::mem::take(&mut whole.text), Some(0));
        std::iter::from_fn(move || {
            let (start, end) = (next?, text.floor_char_boundary(next? + PIECE_BYTES));
            next = (end < text.len()).then_some(end);
            Some(proto::DiffConfigRequest { text: text[start..end].into(), ..whole.clone() })
        })
    });
    tokio_stream::iter(
        pieces.map(move |it| proto::DiffConfigRequest { name: std::mem::take(&mut name), ..it }),
    )
}

async fn whole(
    mut pieces: impl Stream<Item = Result<proto::DiffConfigResponse, Error>> + Unpin,
) -> Result<ConfigDiff, Error> {
    let mut diff = ConfigDiff::default();
    while let Some(proto::DiffConfigResponse { changes, losses }) = pieces.try_next().await? {
        diff.changes.extend(changes.into_iter().map(|it| {
            let (fate, proto::ConfigChange { policy, kind, name, before, after, .. }) =
                (fate(it.fate), it);
            ConfigChange { policy, kind, name, before, after, fate }
        }));
        diff.losses.extend(losses.into_iter().filter_map(|it| {
            Some(UsageLoss { fate: fate(it.fate)?, policy: it.policy, keys: it.keys })
        }));
    }
    Ok(diff)
}

/// A fate that is newer than this client counts as a fresh start.
fn fate(number: i32) -> Option<Fate> {
    match proto::Fate::try_from(number) {
        Ok(proto::Fate::Unspecified) => None,
        Ok(proto::Fate::Dropped) => Some(Fate::Dropped),
        Ok(proto::Fate::StartedFresh) | Err(_) => Some(Fate::StartedFresh),
    }
}
