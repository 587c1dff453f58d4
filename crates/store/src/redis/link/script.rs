//! A Lua script, sent by its hash once the server has it.

use redis::Cmd;

pub(crate) struct Script {
    source: String,
    hash: String,
}

/// How a script is named to the server.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SentAs {
    Hash,
    Source,
}

impl Script {
    pub(crate) fn new(body: &str) -> Self {
        let source = [include_str!("prelude.lua"), body].concat();
        Self { hash: redis::Script::new(&source).get_hash().into(), source }
    }

    /// The command that runs it on `keys`, so far without arguments.
    pub(super) fn command(&self, sent_as: SentAs, keys: &[&str]) -> Cmd {
        let (name, script) = match sent_as {
            SentAs::Hash => ("EVALSHA", &self.hash),
            SentAs::Source => ("EVAL", &self.source),
        };
        let mut command = redis::cmd(name);
        command.arg(script).arg(keys.len()).arg(keys);
        command
    }
}
