//! The file `policies`: a journal of edits to the catalog, with a frame for each change.

use std::io;
use std::path::{Path, PathBuf};

use limiter_core::policy::Catalog;
use limiter_core::rule::Registry;

use super::file::{StateFile, cannot_load};
use crate::record::{self, CatalogReader, Record, RecordReader};

pub(crate) const POLICIES: &str = "policies";
const CONTENTS: &str = "the saved policies and usage";

pub(crate) struct Journal {
    path: PathBuf,
    /// A new folder has none until its first change.
    file: Option<StateFile>,
    edits: usize,
}

impl Journal {
    pub(crate) fn load(folder: &Path, registry: &Registry) -> anyhow::Result<(Self, Catalog)> {
        let (path, mut reader) =
            (folder.join(POLICIES), RecordReader::new(registry, Catalog::default()));
        let (file, catalog) = Self::read(&path, &mut reader)?;
        Ok((Self { path, file, edits: reader.count }, catalog))
    }

    /// The file at `path`, if there is one, and the catalog that `reader` makes of it.
    pub(crate) fn read(
        path: &Path,
        reader: &mut dyn CatalogReader,
    ) -> anyhow::Result<(Option<StateFile>, Catalog)> {
        let file = StateFile::read(path, CONTENTS, |frame| reader.read(frame))?;
        Ok((file, reader.finish().map_err(|cause| cannot_load(path, CONTENTS, &cause))?))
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
        let file = StateFile::create(&self.path, &encode_catalog(catalog))?;
        self.edits = catalog.entry_count();
        Ok(self.file.insert(file))
    }
}

pub(crate) fn encode_catalog(catalog: &Catalog) -> Vec<u8> {
    let mut frame = Vec::new();
    catalog.to_edits().for_each(|edit| record::append(&Record::from(&edit), &mut frame));
    frame
}
