//! The one behaviour suite, run against every store.

mod access;
mod addresses;
mod back_offs;
mod backups;
mod batches;
mod calendar;
mod checks;
pub(crate) mod credit;
mod edits;
mod keys;
mod leases;
mod ledger;
mod lockout;
mod model;
mod periods;
mod policies;
mod priorities;
mod races;
mod reference;
mod refusals;
mod request_ids;
mod seeing;
mod settling;
mod tiers;
mod timed;
mod timelines;
mod usage;
mod waiting;

use crate::support::Deployment;

macro_rules! suite {
    ($($file:ident: $($test:ident),+;)+) => {
        suite!(@store memory, cfg(test), $($($file::$test)+)+);
        suite!(@store redis, ignore = "needs redis-server", $($($file::$test)+)+);
        suite!(@store valkey, ignore = "needs valkey-server", $($($file::$test)+)+);
        suite!(@store cluster, ignore = "needs redis-server", $($($file::$test)+)+);
    };
    (@store $store:ident, $needs:meta, $($file:ident::$test:ident)+) => {
        mod $store {
            $(
                #[tokio::test]
                #[$needs]
                async fn $test() {
                    super::$file::$test(&super::Deployment::$store().await).await;
                }
            )+
        }
    };
}

suite! {
    timelines: timelines_hold, every_field_is_reported, the_largest_numbers_stay_exact,
        the_daemons_own_time_is_unix_time;
    refusals: bad_requests_are_refused, bad_configs_change_nothing;
    usage: charges_overdraw, late_refunds_free_nothing, dry_runs_count_nothing, names_never_collide,
        streams_answer_in_order;
    batches: a_denied_batch_spends_nothing, bad_items_deny_their_batch, shadow_items_follow_the_batch,
        the_largest_batches_overlap_safely;
    policies: new_numbers_keep_usage, a_reload_keeps_usage, overrides_come_and_go,
        policies_are_listed_in_pages;
    races: one_key_admits_exactly_its_limit, nobody_sees_the_old_strategy_after_the_new,
        opposed_batches_lose_no_budget, a_reload_appears_whole;
    calendar: periods_end_by_the_calendar, a_running_period_keeps_its_end, bad_calendars_are_refused;
    tiers: usage_follows_a_key_between_tiers, tiers_follow_their_policy, a_file_changes_a_policy_with_its_tiers;
    request_ids: fifty_callers_with_one_id_count_once, each_kind_of_call_counts_once, repeats_in_a_batch_cost_nothing;
    seeing: get_key_changes_nothing, headers_tell_when_to_come_back;
    lockout: tries_and_blocks_follow_their_timelines, parallel_guesses_stop_at_the_limit;
    leases: a_lease_frees_only_its_own_place, a_killed_holder_frees_its_place, holders_never_pass_the_limit;
    addresses: spellings_and_neighbours_share_a_budget;
    access: the_narrowest_entry_decides, a_block_outlives_a_restart_and_ends_on_time;
    checks: a_check_decides_its_limits_together;
    keys: every_live_key_is_listed_once, hostile_keys_stay_text, top_covers_the_fleet;
    timed: timed_entries_keep_who_set_them;
    edits: an_export_loads_as_it_was, diff_foretells_a_load_and_the_load_warns;
    backups: usage_moves_in_and_out_of_any_storage, a_restore_spares_usage_unless_told;
    waiting: a_call_can_wait_under_every_strategy, waiters_go_by_priority_and_then_by_arrival,
        a_wait_that_ends_unserved_spends_nothing, whatever_makes_room_wakes_a_waiter,
        a_waiting_batch_is_counted_at_one_moment;
    priorities: a_priority_leaves_the_rest_for_others, priorities_are_kept_with_their_policy;
    back_offs: the_latest_end_wins_and_outlives_a_restart, waiters_keep_their_places_through_a_back_off;
    periods: last_month_outlasts_the_rollover, idle_periods_follow_the_keys_own_calendar, a_key_remembers_its_tier;
    credit: credit_is_spent_last_and_never_expires, only_an_overdraft_is_paid_from_a_top_up,
        racing_top_ups_each_count_once, no_change_but_an_erasure_loses_credit, a_backup_has_the_books_and_the_ids;
    settling: a_settlement_applies_all_or_none, a_refund_under_its_calls_id_undoes_it,
        exactly_one_call_crosses_a_threshold, a_blocked_key_is_still_charged,
        a_policy_can_keep_its_numbers_out_of_headers;
    ledger: the_books_agree_with_the_reference;
    model: every_operation_agrees_with_the_reference;
}
