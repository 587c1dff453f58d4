use super::*;
use crate::limiter::{Options, Request};
use crate::policy::Policy;
use crate::strategy::TokenBucket;

fn open(path: &Path) -> Folder {
    let limiter = Arc::new(Limiter::with_options(Options::default()));
    Folder::open(path, limiter, Arc::default()).unwrap()
}

/// No caller could make so many in one second, but they pile up while the disk is full.
#[test]
fn more_resets_than_memory_keeps_a_list_of_are_saved_all_the_same() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, keys) = (open(scratch.path()), (0..25_000).map(|it| format!("{it:01000}")));
    let to = Policy::new(TokenBucket::new(5.0, 0.001).unwrap());
    folder.change(&Change::SetPolicy { policy: "default".into(), to }, |_| {}).unwrap();
    keys.clone().for_each(|key| _ = folder.limiter.decide(Request::new(&key)).unwrap());
    folder.save().unwrap();
    keys.skip(1).for_each(|key| folder.limiter.reset_key("", &key).unwrap());
    folder.save().unwrap();
    assert_eq!(folder.figures().compactions, 1);
    drop(folder);
    assert_eq!(open(scratch.path()).limiter.key_count(), 1);
}
