//! No edit, restart or slip loses usage, in a state folder or on a store.

mod commands;
mod files;
mod layers;
mod model;
mod restores;
mod time;
mod upgrade;

use crate::support::*;

macro_rules! suite {
    ($($file:ident: $($test:ident),+;)+) => {
        suite!(@site folder, memory, cfg(test), $($($file::$test)+)+);
        suite!(@site redis, redis, ignore = "needs redis-server", $($($file::$test)+)+);
    };
    (@site $site:ident, $store:ident, $needs:meta, $($file:ident::$test:ident)+) => {
        mod $site {
            $(
                #[tokio::test]
                #[$needs]
                async fn $test() {
                    let store = super::Deployment::$store().await;
                    super::$file::$test(&super::Site { store, scratch: super::Scratch::new() }).await;
                }
            )+
        }
    };
}

suite! {
    files: usage_returns_with_its_shape, a_prefix_matters_only_to_its_own_addresses,
        a_retired_policy_returns_whole, a_start_without_the_file_or_the_flags_changes_nothing,
        a_renamed_policy_takes_over_all_that_the_old_one_had;
    commands: use_strategy_says_what_it_did, set_changes_only_what_is_named,
        undo_takes_back_a_switch_or_a_deletion, erased_usage_is_gone_for_good, diff_shows_drift_and_apply_ends_it;
    layers: an_override_of_another_shape_sets_the_keys_usage_aside, an_override_lists_only_what_differs,
        a_timed_override_lies_over_a_lasting_one, a_timed_access_entry_lies_over_the_others;
    time: a_callers_time_cannot_harm_a_key_that_lives_by_the_clock,
        the_clock_brings_back_a_key_that_was_left_in_the_future;
    restores: a_restore_that_is_cut_short_changes_nothing;
    model: random_edits_restarts_and_reversals_lose_no_usage;
}

pub(crate) const MONTHLY: &str = "\
[policies.api]
strategy = 'calendar-window'
config = { limit = 1000, period = 'month' }
";

/// So that a file without `api` is not empty.
pub(crate) const OTHER: &str = "\
[policies.other]
strategy = 'fixed-window'
config = { limit = 5, windowSec = 60 }
";

/// A request in the middle of March, so that no period ends during a test.
pub(crate) fn in_march(policy: &str, key: &str) -> AllowRequest {
    ask(policy, key).at(unix("2026-03-18T12:00Z"))
}

/// A store or else a state folder, and a config file, for one daemon after another.
struct Site {
    store: Deployment,
    scratch: Scratch,
}

impl Site {
    fn start(&self, flags: &[&str]) -> Daemon {
        match self.store.url {
            Some(_) => self.store.daemon(flags),
            None => Daemon::start(&[&["--state-dir", &self.scratch.path("state")], flags].concat()),
        }
    }

    fn start_with_file(&self, text: &str) -> Daemon {
        self.start(&["--config", &self.scratch.write("limits.toml", text)])
    }

    /// A daemon with this file, under which `acme` has used 900 of `api`.
    async fn start_in_use(&self, text: &str) -> Daemon {
        let daemon = self.start_with_file(text);
        assert!(daemon.rpc().allow(in_march("api", "acme").costing(900)).await.allowed());
        daemon
    }

    async fn restart(&self, daemon: Daemon) -> Daemon {
        daemon.stop().await;
        self.start(&["--config", &self.scratch.path("limits.toml")])
    }

    async fn edit(&self, daemon: &Daemon, text: &str) {
        daemon.edit_config(&self.scratch, "limits.toml", text).await;
    }
}

impl Daemon {
    /// Gives the config file of this `name` another `text`, and has it loaded at once.
    pub(crate) async fn edit_config(&self, scratch: &Scratch, name: &str, text: &str) {
        let edit = || {
            std::fs::rename(scratch.write("draft", text), scratch.path(name)).unwrap();
            self.process.signal("HUP");
        };
        self.reload("config", true, edit).await;
    }

    /// What `key` has used in March, if `policy` is in force.
    pub(crate) async fn used_in_march(&self, policy: &str, key: &str) -> Option<u64> {
        let AllowRequest { key, policy, now_sec, .. } = in_march(policy, key);
        let request = pb::GetKeyRequest { key, policy, now_sec, ..Default::default() };
        match self.rpc().stub().get_key(request).await {
            Err(status) if status.code() == tonic::Code::NotFound => None,
            found => found.unwrap().into_inner().used,
        }
    }

    /// Runs a command that must succeed, and gives what it printed.
    #[track_caller]
    pub(crate) fn says(&self, line: &str) -> String {
        let Finished { code, out, err } = self.command(line);
        assert_eq!((code, &*err), (0, ""), "{line}");
        out
    }
}
