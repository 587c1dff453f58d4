//! The file `policies`: a journal of edits to the catalog, with a frame for each change.
//!
//! No edit can be done without, so there is a second copy, for when the first is damaged or missing.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use limiter_core::Micros;
use limiter_core::policy::Catalog;
use limiter_core::rule::Registry;

use super::damage::keep_aside;
use super::file::{Loaded, StateFile, cannot_load};
use crate::record::{self, CatalogReader, Record, RecordReader};

pub(crate) const POLICIES: &str = "policies";
const COPY: &str = "policies.copy";
pub(crate) const CONTENTS: &str = "the saved policies and usage";

pub(crate) struct Journal {
    /// The copy comes first, and is written first. So a change that failed is never in the original.
    paths: [PathBuf; 2],
    /// A new folder has none until its first change, and nor does one whose two files may differ.
    files: Option<[StateFile; 2]>,
    edits: usize,
}

impl Journal {
    /// Writes both files again, unless both are whole and alike.
    pub(super) fn load(folder: &Path, registry: &Registry) -> anyhow::Result<(Self, Catalog)> {
        let paths = [COPY, POLICIES].map(|name| folder.join(name));
        let read = |path| {
            let mut bytes = Vec::new();
            let add = |frame: &[u8]| {
                bytes.extend_from_slice(frame);
                Ok(())
            };
            StateFile::read(path, CONTENTS, add).map(|loaded| (loaded, bytes))
        };
        let (original, copy) = (read(&paths[1])?, read(&paths[0])?);
        let (path, bytes) = match (&original, &copy) {
            ((Loaded::Whole(_), bytes), _) => (&paths[1], bytes),
            (_, (Loaded::Whole(_), bytes)) | ((Loaded::Missing, _), (Loaded::Missing, bytes)) => {
                (&paths[0], bytes)
            }
            (_, (Loaded::Missing, _)) => {
                return Err(cannot_load(
                    &paths[1],
                    CONTENTS,
                    &anyhow!("it is damaged, and has no copy"),
                ));
            }
            _ => {
                return Err(cannot_load(
                    &paths[0],
                    CONTENTS,
                    &anyhow!("it is damaged, and {POLICIES} is not whole either"),
                ));
            }
        };
        let mut reader = RecordReader::new(registry, Catalog::default());
        let catalog = reader.read(bytes).and_then(|()| reader.finish());
        let catalog = catalog.map_err(|cause| cannot_load(path, CONTENTS, &cause))?;

        let (is_new, are_alike) = (bytes.is_empty(), original.1 == copy.1);
        for ((loaded, _), path) in [&copy, &original].into_iter().zip(&paths) {
            if let Loaded::Damaged { .. } = loaded {
                keep_aside(path, "but there is a whole copy, so nothing is lost");
            }
        }
        let mut journal = Self { paths, files: None, edits: reader.count };
        match (copy.0, original.0) {
            (Loaded::Whole(copy), Loaded::Whole(original)) if are_alike => {
                journal.files = Some([*copy, *original])
            }
            _ if is_new => {}
            // A disk that is full must not stop the start. The next change tries again.
            _ => _ = journal.rewrite(&catalog),
        }
        Ok((journal, catalog))
    }

    pub(super) fn is_intact(&self) -> bool {
        self.files.iter().flatten().all(|file| file.stamp.is_intact())
    }

    /// Adds a `frame` of this many `edits` to the journal, which so far adds up to `catalog`.
    pub(super) fn append(
        &mut self,
        catalog: &Catalog,
        frame: &[u8],
        edits: usize,
    ) -> io::Result<()> {
        if self.files.is_none() || record::is_bloated(self.edits, catalog.entry_count()) {
            self.rewrite(catalog)?;
        }
        let Some([copy, original]) = &mut self.files else { return Ok(()) };
        copy.append([frame], Micros::ZERO)?;
        original.append([frame], Micros::ZERO).inspect_err(|_| self.files = None)?;
        self.edits += edits;
        Ok(())
    }

    /// Replaces the journal by one that holds just `catalog`.
    pub(super) fn rewrite(&mut self, catalog: &Catalog) -> io::Result<()> {
        let ([copy, original], frame) = (&self.paths, encode_catalog(catalog));
        self.files = Some([StateFile::create(copy, &frame)?, StateFile::create(original, &frame)?]);
        self.edits = catalog.entry_count();
        Ok(())
    }
}

pub(crate) fn encode_catalog(catalog: &Catalog) -> Vec<u8> {
    let mut frame = Vec::new();
    catalog.to_edits().for_each(|edit| record::append(&Record::from(&edit), &mut frame));
    frame
}
