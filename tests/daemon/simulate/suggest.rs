//! `--suggest`.

use super::*;

/// Asserts that the suggestion for `goal` meets it, and that one less does not. `flags_at` tries a limit.
#[track_caller]
fn assert_least(flags: &str, goal: f64, log: &str, flags_at: impl Fn(u64) -> String) -> Value {
    let found = report(&format!("{flags} --suggest {goal}"), log);
    let meets = |limit| {
        let tried = report(&flags_at(limit), log);
        let [keys, denied] = ["keys", "keys_denied"].map(|name| number(&tried[name]));
        (keys - denied) as f64 * 100.0 >= goal * keys as f64
    };
    let limit = number(&found["suggested"]);
    assert!(meets(limit) && !meets(limit - 1), "{flags}: {limit} for {goal}%");
    found
}

#[test]
fn its_number_meets_the_goal_and_one_less_does_not() {
    let log = as_csv(&traffic(3, 1500));
    for (strategy, config, name) in STRATEGIES {
        // With the shorter one, some lines are too late.
        for (goal, reorder) in [(90.0, "5m"), (99.5, "20s"), (100.0, "5m")] {
            let flags =
                format!("--format csv --reorder {reorder} --strategy {strategy} --set {config}");
            let mut found =
                assert_least(&flags, goal, &log, |limit| format!("{flags},{name}={limit}"));
            let limit = found.as_object_mut().unwrap().remove("suggested").unwrap();
            assert_eq!(
                found,
                report(&format!("{flags},{name}={limit}"), &log),
                "the totals are the suggestion's"
            );
        }
    }
}

#[test]
fn it_keeps_to_the_files_tiers_overrides_and_lists() {
    let scratch = Scratch::new();
    let tiers = ["", "", "", "own", "slow"].into_iter().cycle();
    let lines = traffic(4, 1500)
        .into_iter()
        .zip(tiers)
        .map(|((ip, time), tier)| format!("{ip},{time},{tier}\n"));
    let log = format!("ip,time,plan\n{}", lines.collect::<String>());
    for (strategy, config, name, slow) in [
        ("token-bucket", "refillPerSec = 0.3", "capacity", "refillPerSec = 0.1"),
        ("lockout", "windowSec = 9, blockSec = 4", "limit", "blockSec = 30"),
    ] {
        let flags_at = |limit| {
            let file = format!(
                "[policies.api]\nstrategy = '{strategy}'\nconfig = {{ {config}, {name} = {limit} }}\n\
                 block = ['192.0.2.1']\nexempt = ['192.0.2.0']\n\
                 tiers.own.config = {{ {name} = 500 }}\ntiers.slow.config = {{ {slow} }}\n\
                 overrides.'192.0.2.2' = {{ strategy = 'fixed-window', config = {{ limit = 1, windowSec = 60 }} }}\n\
                 [checks.api]\nlimits = [{{ policy = 'api', key = '{{ip}}', tier = '{{header.plan}}', cost = 3 }}]"
            );
            format!("--format csv --config {}", scratch.write(&format!("{limit}.toml"), file))
        };
        let found = assert_least(&flags_at(2), 97.0, &log, flags_at);
        assert_eq!(
            found["denied"],
            report(&flags_at(2), &log)["denied"],
            "the totals are the file's"
        );
        assert_has(
            &refusal(&format!("{} --suggest 100", flags_at(2)), &log),
            "denied whatever it is",
        );
    }
}

#[test]
fn it_finds_a_large_number() {
    let log =
        line("192.0.2.1", 0, "GET /").repeat(2345) + &line("192.0.2.2", 0, "GET /").repeat(9000);
    for config in ["token-bucket --set refillPerSec=1/h", "lockout --set windowSec=1m,blockSec=1m"]
    {
        assert_eq!(report(&format!("--strategy {config} --suggest 50%"), &log)["suggested"], 2345);
    }
}

/// A limit of 3 lets a block begin just before the last request. One of 2 has it over by then.
#[test]
fn it_finds_the_least_where_a_higher_limit_denies_more() {
    let log = [0, 1, 8, 9].map(|second| line("192.0.2.1", second, "GET /")).concat();
    let flags = "--strategy lockout --set windowSec=1m,blockSec=5";
    assert_eq!(report(&format!("{flags},limit=3"), &log)["denied"], 1);
    assert_eq!(report(&format!("{flags} --suggest 100"), &log)["suggested"], 2);
}
