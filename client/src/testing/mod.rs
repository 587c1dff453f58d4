//! For an application's tests: a fake daemon, and a real one on a free port.

mod fake;

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};

pub use fake::{Call, Fake};

/// A real daemon, until it is dropped.
#[derive(Debug)]
pub struct Daemon {
    process: Child,
    address: String,
}

impl Daemon {
    /// Runs the `limiterd serve` that is on the `PATH`, with these flags.
    pub fn start(flags: &[&str]) -> io::Result<Self> {
        let mut command = Command::new("limiterd");
        command.args(["serve", "--listen", "127.0.0.1:0"]).args(flags).stdout(Stdio::piped());
        // A developer's own settings could point it at a real store.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"LIMITERD_") {
                command.env_remove(name);
            }
        }
        let (mut daemon, mut line) =
            (Self { process: command.spawn()?, address: String::new() }, String::new());
        if let Some(output) = &mut daemon.process.stdout {
            BufReader::new(output).read_line(&mut line)?;
        }
        let address = line.trim().strip_prefix("listening on ");
        daemon.address = address.ok_or_else(|| io::Error::other("limiterd did not start"))?.into();
        Ok(daemon)
    }

    /// Where it listens.
    pub fn address(&self) -> &str {
        &self.address
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
