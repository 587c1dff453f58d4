use limiter_core::policy::Policy;
use limiter_core::strategy::TokenBucket;
use limiter_core::{Options, Request};

use super::*;

fn open(path: &Path) -> Folder {
    let limiter = Arc::new(Limiter::with_options(Options::default()));
    Folder::open(path, limiter).unwrap()
}

fn open_with_a_policy(path: &Path) -> Folder {
    let (folder, to) = (open(path), Policy::new(TokenBucket::new(100.0, 0.00001).unwrap()));
    folder.make(&Change::SetPolicy { policy: "default".into(), to }, &Author::default()).unwrap();
    folder
}

fn long_key(number: usize) -> String {
    format!("{number:01000}")
}

fn spend(folder: &Folder, numbers: std::ops::Range<usize>) {
    numbers.for_each(|it| assert!(folder.limiter.allow(&long_key(it), None).unwrap().allowed));
}

/// No caller could make so many in one second, but they pile up while the disk is full.
#[test]
fn more_resets_than_memory_keeps_a_list_of_are_saved_all_the_same() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = open_with_a_policy(scratch.path());
    spend(&folder, 0..25_000);
    folder.save_usage().unwrap();
    (1..25_000).for_each(|key| folder.limiter.reset_key("", &long_key(key)).unwrap());
    folder.save_usage().unwrap();
    assert_eq!(folder.figures.lock().compactions, 1);
    drop(folder);
    assert_eq!(open(scratch.path()).limiter.key_count(), 1);
}

#[test]
fn a_compaction_frees_segments_as_it_goes_and_restarts_leave_no_duplicates() {
    let scratch = tempfile::tempdir().unwrap();
    let mut folder = open_with_a_policy(scratch.path());
    spend(&folder, 0..30_000);
    folder.save_usage().unwrap();
    // A rewrite learns how large the keys are on disk.
    folder.usage.lock().needs_rewrite = true;
    folder.save_usage().unwrap();
    let (live, mut most, mut restarts) = (folder.figures.lock().bytes, 0, 0);
    for _ in 0..40 {
        let was_compacting = folder.figures.lock().is_compacting;
        spend(&folder, 0..700);
        folder.save_and_compact().unwrap();
        most = most.max(folder.figures.lock().bytes);
        if folder.figures.lock().is_compacting && !was_compacting && restarts < 2 {
            drop(folder);
            (folder, restarts) = (open(scratch.path()), restarts + 1);
        }
    }
    assert!(
        restarts == 2 && folder.figures.lock().compactions > 0 && most < 2 * live,
        "{most} of {live}"
    );
    drop(folder);
    let limiter = open(scratch.path()).limiter;
    let left = |key| limiter.decide(Request::new(&long_key(key)).cost(0)).unwrap().remaining;
    assert_eq!((limiter.key_count(), [0, 700, 29_999].map(left)), (30_000, [59, 99, 99]));
}
