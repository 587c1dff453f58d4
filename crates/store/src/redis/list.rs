//! The fleet's list of edits as Redis keeps it, with a script for each thing that is done to it.

use std::sync::LazyLock;

use limiter_core::Micros;
use redis::{Cmd, FromRedisValue};
use tokio::time::Instant;

use super::Redis;
use super::link::{Purpose, Script};
use crate::fleet::{Append, EditList, ListEnd, ListPosition, Page};
use crate::remote::Down;

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));
static APPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("append.lua")));

impl Redis {
    /// Runs a script that decides no call.
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        add_arguments: impl Fn(&mut Cmd) -> &mut Cmd,
    ) -> Result<T, Down> {
        let ran =
            self.link.run(Purpose::Policies, script, keys, |command, _| _ = add_arguments(command));
        Ok(ran.await?.reply)
    }
}

impl EditList for Redis {
    async fn read(&self, after: &ListPosition, vocabulary: &str) -> Result<Page, Down> {
        let (keys, asked) = ([&*self.names.policies, &self.names.vocabularies()], Instant::now());
        let ran =
            self.run(&READ, &keys, |it| it.arg(after.length).arg(&after.mark[..]).arg(vocabulary));
        let (from, elements, is_last, last_mark, time, other_vocabularies) = ran.await?;
        self.clock.correct(Micros::new(time), asked);
        let read_at = Some((Micros::new(time), Instant::now()));
        let end = ListEnd { last_mark, read_at, other_vocabularies };
        Ok(Page { from, elements, is_last, end })
    }

    async fn append(&self, append: &Append) -> Result<bool, Down> {
        let Append { last_mark, cut_at, elements, drop_before } = append;
        let (keys, cut_at) =
            ([&*self.names.policies], cut_at.map(|it| it.to_string()).unwrap_or_default());
        self.run(&APPEND, &keys, |it| {
            it.arg(&last_mark[..]).arg(&cut_at).arg(drop_before).arg(elements)
        })
        .await
    }
}
