//! State folders of formats 1 and 2. Format 1 has all usage in the one file `usage`.
//!
//! Every file is first written again under another name, so a failure leaves the folder as it was. Each then
//! takes its place by a rename. The last is `policies`, since only the old one says what the old usage's labels mean.
//! A kill leaves some files old, and the next start goes on with those.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use limiter_core::Limiter;
use prost::Message;

use super::file::read_old_file;
use super::{OldCatalogReader, OldUsageReader};
use crate::folder::{
    CONTENTS, DraftFile, FORMAT, LIST, POLICIES, SegmentList, Segments, StateFile, cannot_load,
    encode_catalog,
};
use crate::record::CatalogReader;

const ALL_USAGE: &str = "usage";

/// Rewrites an old folder in today's format. A folder that is new or up to date is left alone.
pub(crate) fn upgrade_folder(folder: &Path, limiter: &Limiter) -> anyhow::Result<()> {
    let is_old = |path: &Path| StateFile::format_of(path).is_some_and(|it| it < FORMAT);
    let [policies, list, all_usage] = [POLICIES, LIST, ALL_USAGE].map(|name| folder.join(name));
    let remove_first_format = || {
        [&all_usage, &folder.join("usage.new")].into_iter().try_for_each(|it| remove_if_there(it))
    };
    if !is_old(&policies) {
        return Ok(remove_first_format()?);
    }
    // Beside format 1, any segments are from a migration that was cut short or taken back.
    let is_first_format = StateFile::format_of(&policies) == Some(1);
    let (segments, leftovers) = match Segments::paths_in(folder)? {
        found if is_first_format => {
            (vec![(all_usage.clone(), Segments::path_in(folder, 1))], found)
        }
        found => (
            found.into_iter().filter(|it| is_old(it)).map(|it| (it.clone(), it)).collect(),
            Vec::new(),
        ),
    };

    let mut reader = OldCatalogReader::new(limiter.registry());
    read_old_file(&policies, CONTENTS, |frame| reader.read(frame))?;
    let catalog = reader.finish().map_err(|cause| cannot_load(&policies, CONTENTS, &cause))?;
    let usage = OldUsageReader::new(
        limiter.snapshot().with_catalog(catalog.clone()),
        reader.relabellings(&catalog),
    );

    let mut drafts = Vec::new();
    let failed =
        || format!("cannot migrate {} to format {FORMAT}, and nothing is lost", folder.display());
    for (from, to) in segments {
        let (mut draft, mut written) = (DraftFile::new(&to).with_context(failed)?, Ok(()));
        read_old_file(&from, "the usage that it holds", |frame| {
            let upgraded = usage.upgrade_frame(frame)?;
            written =
                std::mem::replace(&mut written, Ok(())).and_then(|()| draft.add(upgraded.frames()));
            Ok(())
        })?;
        drafts.push(written.and_then(|()| draft.sync()).with_context(failed)?);
    }
    if is_old(&list) && !is_first_format {
        drafts.push(
            DraftFile::with_frame(&list, &read_old_list(&list)?.encode_to_vec())
                .with_context(failed)?,
        );
    }
    drafts.push(DraftFile::with_frame(&policies, &encode_catalog(&catalog)).with_context(failed)?);

    let put_in_place = || {
        if is_first_format {
            [list].iter().chain(&leftovers).try_for_each(|it| remove_if_there(it))?;
        }
        drafts.into_iter().try_for_each(|draft| draft.persist().map(drop))?;
        remove_first_format()
    };
    put_in_place().with_context(failed)?;
    tracing::info!("migrated the state folder to format {FORMAT}");
    Ok(())
}

fn read_old_list(path: &Path) -> anyhow::Result<SegmentList> {
    let mut list = SegmentList::default();
    read_old_file(path, "the list, which loses nothing", |frame| {
        (list.numbers, list.density) = postcard::from_bytes(frame)?;
        Ok(())
    })?;
    Ok(list)
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
