//! Damage costs only the frame that holds it, and never the policies.

use std::fs;

use super::Folder;
use crate::support::*;

const KEYS: usize = 2000;

/// A folder whose daemon has stopped, with an override and this many keys that have used 1.
async fn folder_with(keys: usize) -> Folder {
    let folder = Folder::new();
    let daemon = folder.start();
    daemon.rpc().set_override("", "vip", HUNDREDS[0]).await.unwrap();
    daemon
        .rpc()
        .stream((0..keys).map(|key| ask("", &format!("customer-{key:05}"))).collect())
        .await;
    daemon.stop().await;
    folder
}

#[tokio::test]
async fn a_flipped_bit_or_a_cut_costs_one_frame_at_most() {
    let (folder, mut random) = (folder_with(KEYS).await, fastrand::Rng::with_seed(15));
    let names = ["policies", "policies.copy", "segments", "usage.1"];
    let good = names.map(|name| fs::read(folder.path(name)).unwrap());
    for (name, bytes) in names.iter().zip(&good) {
        let flip = |at: usize| {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            flipped
        };
        // The header and the first frame's head come first.
        let places = [0, 3, 10, 18, 26, 30, 34, 38]
            .into_iter()
            .chain([(); 4].map(|()| random.usize(..bytes.len())));
        for bad in places.map(flip).chain([bytes[..bytes.len() - 9].to_vec()]) {
            fs::remove_dir_all(folder.path("")).unwrap();
            names
                .iter()
                .zip(&good)
                .for_each(|(name, it)| _ = folder.0.write(&format!("state/{name}"), it));
            fs::write(folder.path(name), &bad).unwrap();

            let daemon = folder.start();
            let (line, kept) =
                (daemon.logged("is damaged").await, daemon.rpc().used("").await.len());
            assert_eq!(line.contains("nothing is lost"), kept == KEYS, "{line}");
            assert!(kept == KEYS || *name == "usage.1" && kept > KEYS - 150, "{kept} after {line}");
            assert_eq!(daemon.rpc().limit("", "vip").await, Some(100));
            assert_eq!(fs::read(folder.path(&format!("{name}.damaged"))).unwrap(), bad);
            assert_eq!(daemon.metric("state_damaged_files").await, 1.0);
            daemon.stop().await;

            fs::remove_file(folder.path(&format!("{name}.damaged"))).unwrap();
            let daemon = folder.start();
            assert!(!daemon.log().contains("damaged"), "it must have been written again");
            assert_eq!(daemon.rpc().used("").await.len(), kept);
            assert_eq!(daemon.metric("state_damaged_files").await, 0.0);
        }
    }
}

#[tokio::test]
async fn a_newer_format_or_two_damaged_copies_of_the_policies_are_refused_and_left_alone() {
    let folder = folder_with(1).await;
    let refused = |names: &[&str], change: fn(&mut Vec<u8>), cause: &str| {
        let paths: Vec<_> = names.iter().map(|name| folder.path(name)).collect();
        let good = fs::read(&paths[0]).unwrap();
        let mut bad = good.clone();
        change(&mut bad);
        paths.iter().for_each(|path| fs::write(path, &bad).unwrap());
        let log = Daemon::refusal(&["--state-dir", &folder.path("")]);
        [&*paths[0], cause, "move it away"].iter().for_each(|part| assert_has(&log, part));
        assert!(paths.iter().all(|path| fs::read(path).unwrap() == bad));
        paths.iter().for_each(|path| fs::write(path, &good).unwrap());
    };
    for name in ["policies", "segments", "usage.1"] {
        refused(&[name], |bytes| bytes[0] = 4, "a newer limiterd");
    }
    refused(&["policies", "policies.copy"], |bytes| bytes[50] ^= 1, "damaged");
}

#[tokio::test]
async fn a_write_that_a_crash_cut_off_or_a_missing_file_is_no_damage() {
    let folder = folder_with(1).await;
    for path in ["policies", "segments", "usage.1"].map(|name| folder.path(name)) {
        fs::write(&path, [&fs::read(&path).unwrap()[..], b"the start of a write"].concat())
            .unwrap();
    }
    for missing in ["segments", "policies"] {
        fs::remove_file(folder.path(missing)).unwrap();
        let daemon = folder.start();
        assert_eq!(
            (daemon.rpc().used("").await.len(), daemon.rpc().limit("", "vip").await),
            (1, Some(100))
        );
        assert_eq!(daemon.metric("state_damaged_files").await, 0.0);
    }
    fs::remove_file(folder.path("usage.1")).unwrap();
    assert_has(&folder.start().log(), "usage.1 is missing");
}
