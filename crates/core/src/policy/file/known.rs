//! The config files that daemons have had, and which of them is the newest.

use std::sync::Arc;

use itertools::Itertools;
use smol_str::SmolStr;

use super::{Digest, FileSource};
use crate::policy::{Catalog, FileLoad, team_of};

/// How many files that no daemon has any more keep their places in the order.
const MOST_PAST_FILES: usize = 256;

/// What the catalog keeps of a file, or of a folder.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownFile {
    pub digest: Digest,
    pub source: FileSource,
    /// The names of its policies in order, while some running daemon has the file.
    pub policies: Option<Arc<[SmolStr]>>,
    /// The teams of a folder in order, for as long.
    pub teams: Arc<[KnownTeam]>,
}

/// One team's file in a daemon's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownTeam {
    pub name: SmolStr,
    /// There is none if the daemon has no good version of the file.
    pub digest: Option<Digest>,
    /// It is higher for a file that appeared later. The order of whole folders would not do: an edit by one team
    /// would make all the other files in that daemon's folder the newest too.
    pub sequence: u64,
}

impl KnownFile {
    pub(in crate::policy) fn names(&self, policy: &SmolStr) -> bool {
        self.policies.as_ref().is_some_and(|it| it.binary_search(policy).is_ok())
    }

    fn team(&self, name: &str) -> Option<&KnownTeam> {
        let place = self.teams.binary_search_by_key(&name, |it| &it.name);
        place.ok().map(|at| &self.teams[at])
    }

    /// The file of the team that `policy` belongs to.
    pub(in crate::policy) fn team_file_of(&self, policy: &str) -> Option<&KnownTeam> {
        self.team(team_of(policy)?)
    }
}

impl Catalog {
    /// Whether some running daemon loads a folder.
    pub fn has_team_files(&self) -> bool {
        self.files.iter().any(|it| !it.teams.is_empty())
    }

    pub fn has_file_of(&self, team: &str) -> bool {
        self.files.iter().any(|it| it.team(team).is_some())
    }
}

impl FileLoad {
    /// The `known` files with this one among them, and without the names of those that no daemon has any more.
    pub fn order_among(&self, known: &[KnownFile]) -> Vec<KnownFile> {
        let (own, mut files) = (self.known_as(known), known.to_vec());
        for file in &mut files {
            if self.others.as_ref().is_some_and(|it| !it.contains(&file.digest)) {
                (file.policies, file.teams) = Default::default();
            }
        }
        let old_place = files.iter().position(|it| it.digest == own.digest);
        old_place.into_iter().for_each(|place| _ = files.remove(place));
        files.insert(old_place.filter(|_| !self.is_edited).unwrap_or(0), own);
        let mut past = 0;
        files.retain(|it| {
            past += usize::from(it.policies.is_none());
            it.policies.is_some() || past <= MOST_PAST_FILES
        });
        files
    }

    fn known_as(&self, known: &[KnownFile]) -> KnownFile {
        let (file, folders) =
            (&self.file, known.iter().filter(|it| !it.teams.is_empty()).collect_vec());
        let next =
            folders.iter().flat_map(|it| &*it.teams).map(|it| it.sequence + 1).max().unwrap_or(1);
        // A folder that comes back unchanged is older than any that is in use.
        let if_unseen = if known.iter().any(|it| it.digest == file.digest) { 0 } else { next };
        let teams = file.teams.iter().map(|(name, &digest)| {
            let same =
                folders.iter().filter_map(|it| it.team(name)).filter(|it| it.digest == digest);
            let sequence = match self.edited_teams.contains(name) {
                true => next,
                false => same.map(|it| it.sequence).max().unwrap_or(if_unseen),
            };
            KnownTeam { name: name.clone(), digest, sequence }
        });
        let policies = Some(file.policies.keys().cloned().collect());
        KnownFile { digest: file.digest, source: file.source, policies, teams: teams.collect() }
    }
}
