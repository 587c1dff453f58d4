//! Opening what earlier releases stored. Nothing outside this folder knows their formats.
//!
//! Up to 75fb56b, every format held postcard records. Each is turned into today's at the edge:
//!
//! | what | formats | when |
//! |---|---|---|
//! | a state folder | 1 and 2 | its files are rewritten when the daemon starts |
//! | a backup | 1 | each frame, as a restore reads it |
//! | a store's policies | 1 | the first new daemon rewrites them, once no old one is at work |
//! | a store's usage | 1 | each value as it is read, since the daemon may not be allowed to scan for them |
//!
//! Old usage had a random label. A policy keeps that for the shape that it has. The few keys whose overrides gave
//! them labels of their own are [moved](Relabelling) to today's.

mod catalog;
mod file;
mod file_text;
mod folder;
mod store;
#[cfg(test)]
mod tests;
mod usage;

pub(crate) use catalog::{OldCatalogReader, Relabelling};
pub(crate) use folder::upgrade_folder;
pub(crate) use store::{OldDaemons, OldList, upgrade_value};
pub(crate) use usage::OldUsageReader;
