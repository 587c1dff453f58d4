//! Draws the picture in `docs/strategies.md`: the same requests, decided by each strategy.

use limiterd::{Error, Limiter, Micros};

const STRATEGIES: [(&str, [(&str, f64); 2]); 5] = [
    ("fixed-window", [("limit", 5.0), ("windowSec", 10.0)]),
    ("sliding-window-log", [("limit", 5.0), ("windowSec", 10.0)]),
    ("sliding-window-counter", [("limit", 5.0), ("windowSec", 10.0)]),
    ("token-bucket", [("capacity", 5.0), ("refillPerSec", 0.5)]),
    ("leaky-bucket", [("capacity", 5.0), ("leakPerSec", 0.5)]),
];
const COLUMN: u64 = 500_000;

fn main() -> Result<(), Error> {
    let asks = 15..50;
    println!("{:24}{:20}{:20}{:20}30s", "", "0s", "10s", "20s");
    println!("{:24}{}{}", "requests", " ".repeat(asks.start), "v".repeat(asks.len()));
    for (name, config) in STRATEGIES {
        let (limiter, mut row) = (Limiter::new(name, config)?, [' '; 70]);
        row[asks.clone()].fill('.');
        for column in asks.clone() {
            let decision = limiter.allow("key", Micros::new(column as u64 * COLUMN))?;
            if decision.allowed {
                row[column + (decision.delay.get() / COLUMN) as usize] = '#';
            }
        }
        println!("{name:24}{}", String::from_iter(row).trim_end());
    }
    Ok(())
}
