//! The file `policies`: a journal of edits to the catalog, with a frame for each change.

use std::io;
use std::path::{Path, PathBuf};

use super::file::StateFile;
use crate::policy::Catalog;
use crate::rule::Registry;
use crate::store::record;

pub(super) const POLICIES: &str = "policies";

pub(super) struct Journal {
    path: PathBuf,
    /// A new folder has none until its first change.
    file: Option<StateFile>,
    edits: usize,
}

impl Journal {
    pub(super) fn load(folder: &Path, registry: &Registry) -> anyhow::Result<(Self, Catalog)> {
        let (path, mut catalog) = (folder.join(POLICIES), Catalog::default());
        let mut reader = record::Reader::new(registry);
        let apply = |frame: &[u8]| reader.apply(frame, &mut catalog);
        let file = StateFile::read(&path, "the saved policies and usage", apply)?;
        Ok((Self { path, file, edits: reader.edits }, catalog))
    }

    pub(super) fn has_first_format(&self) -> bool {
        self.file.as_ref().is_some_and(StateFile::has_first_format)
    }

    pub(super) fn is_intact(&self) -> bool {
        self.file.as_ref().is_none_or(|file| file.stamp.is_intact())
    }

    /// Adds a `frame` of this many `edits` to the journal, which so far adds up to `catalog`.
    pub(super) fn append(
        &mut self,
        catalog: &Catalog,
        frame: &[u8],
        edits: usize,
    ) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) if !record::is_bloated(self.edits, catalog.entry_count()) => file,
            _ => self.rewrite(catalog)?,
        };
        file.append(frame).map(|()| self.edits += edits)
    }

    /// Replaces the journal by one that holds just `catalog`.
    pub(super) fn rewrite(&mut self, catalog: &Catalog) -> io::Result<&mut StateFile> {
        let mut frame = Vec::new();
        catalog.to_edits().for_each(|edit| record::encode(&edit, &mut frame));
        let file = StateFile::create(&self.path, &frame)?;
        self.edits = catalog.entry_count();
        Ok(self.file.insert(file))
    }
}
