//! Random edits, restarts and reversals. The model is one rule: what a key has used under a shape stays there.

use std::collections::HashMap;

use fastrand::Rng;
use itertools::{Itertools, iproduct};

use super::{OTHER, Site, in_march};
use crate::support::*;

const KEYS: [&str; 2] = ["plain", "vip"];
/// Each is a strategy and a config that lacks its limit.
const SHAPES: [(&str, &str); 4] = [
    ("calendar-window", "period = 'month'"),
    ("calendar-window", "period = 'week'"),
    ("fixed-window", "windowSec = '30d'"),
    ("sliding-window-log", "windowSec = '30d'"),
];

/// What a file says of one policy, under whatever name that has.
#[derive(Clone)]
struct Entry {
    is_listed: bool,
    name: String,
    renamed_from: Option<String>,
    shape: usize,
    limit: u64,
    /// That of the override for `vip`.
    vip_shape: Option<usize>,
}

struct World<'a> {
    site: &'a Site,
    daemon: Daemon,
    random: Rng,
    /// Every file so far, with the one in force last.
    files: Vec<[Entry; 2]>,
    /// By the policy's place in a file, the key and the shape.
    used: HashMap<(usize, &'static str, usize), u64>,
}

pub(super) async fn random_edits_restarts_and_reversals_lose_no_usage(site: &Site) {
    for seed in 0..3 {
        let first = [0, 1].map(|place| Entry {
            is_listed: true,
            name: format!("seed{seed}-policy{place}"),
            renamed_from: None,
            shape: 0,
            limit: 1_000_000,
            vip_shape: None,
        });
        let (daemon, random) = (site.start_with_file(&text_of(&first)), Rng::with_seed(seed));
        let mut world = World { site, daemon, random, files: vec![first], used: HashMap::new() };
        for step in 0..100 {
            world = world.step(step).await;
            world.check_and_spend(&format!("seed {seed}, step {step}")).await;
        }
        assert!(world.used.len() > 12, "it has tried too few shapes");
        world.daemon.stop().await;
    }
}

fn text_of(file: &[Entry; 2]) -> String {
    let policy = |Entry { name, renamed_from, shape, limit, vip_shape, .. }: &Entry| {
        let rule = |shape: usize| {
            let (strategy, config) = SHAPES[shape];
            format!("strategy = '{strategy}'\nconfig = {{ limit = {limit}, {config} }}\n")
        };
        let renamed = renamed_from.iter().map(|old| format!("renamed_from = '{old}'\n")).join("");
        let vip = vip_shape
            .iter()
            .map(|it| format!("[policies.{name}.overrides.vip]\n{}", rule(*it)))
            .join("");
        format!("[policies.{name}]\n{}{renamed}{vip}", rule(*shape))
    };
    file.iter().filter(|it| it.is_listed).map(policy).join("") + OTHER
}

impl World<'_> {
    async fn step(mut self, step: usize) -> Self {
        let (mut file, random) = (self.files.last().unwrap().clone(), &mut self.random);
        let (entry, shape) = (&mut file[random.usize(..2)], random.usize(..SHAPES.len()));
        let policy = format!("--policy {}", entry.name);
        match random.u8(..12) {
            0 | 1 => entry.shape = shape,
            2 => entry.limit += 1,
            3 => entry.vip_shape = random.bool().then_some(shape),
            4 => entry.is_listed ^= true,
            5 if entry.is_listed => {
                let name = format!("{}-{step}", entry.name.split('-').take(2).join("-"));
                entry.renamed_from = Some(std::mem::replace(&mut entry.name, name));
            }
            6 | 7 => file = random.choice(&self.files).unwrap().clone(),
            8 if entry.is_listed => {
                let slip = random.choice([
                    "delete-policy",
                    "use-strategy calendar-window limit=9 period=month --fresh",
                ]);
                self.daemon.says(&format!("{} {policy}", slip.unwrap()));
                self.daemon = self.site.restart(self.daemon).await;
                self.daemon.says(&format!("undo {policy}"));
            }
            9 => {
                self.daemon.stop().await;
                self.site
                    .start(random.choice([&[][..], &["--set", "capacity=5"]]).unwrap())
                    .stop()
                    .await;
                self.daemon = self.site.start_with_file(&text_of(&file));
            }
            _ => self.daemon = self.site.restart(self.daemon).await,
        }
        match self.random.bool() {
            true => self.site.edit(&self.daemon, &text_of(&file)).await,
            false => {
                self.daemon.stop().await;
                self.daemon = self.site.start_with_file(&text_of(&file));
            }
        }
        self.files.push(file);
        self
    }

    async fn check_and_spend(&mut self, context: &str) {
        let file = self.files.last().unwrap();
        for ((place, entry), key) in iproduct!(file.iter().enumerate(), KEYS) {
            let shape = entry.vip_shape.filter(|_| key == "vip").unwrap_or(entry.shape);
            let used = self.used.entry((place, key, shape)).or_default();
            let found = self.daemon.used_in_march(&entry.name, key).await;
            assert_eq!(
                found,
                entry.is_listed.then_some(*used),
                "{context}, {key} in:\n{}",
                text_of(file)
            );
            if entry.is_listed {
                let cost = self.random.u64(1..10);
                assert!(
                    self.daemon
                        .rpc()
                        .allow(in_march(&entry.name, key).costing(cost))
                        .await
                        .allowed()
                );
                *used += cost;
            }
        }
    }
}
