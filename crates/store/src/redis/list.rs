//! The fleet's list of edits as Redis keeps it, with a script for each thing that is done to it.

use std::sync::LazyLock;

use limiter_core::Micros;
use redis::{Cmd, FromRedisValue};
use tokio::time::Instant;

use super::Redis;
use super::link::{Purpose, Script};
use crate::fleet::{Append, EditList, ListEnd, ListPosition, Page, Presence};
use crate::hand_over::HandOver;
use crate::remote::Down;

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));
static APPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("append.lua")));
static HAND_OVER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("hand_over.lua")));

impl Redis {
    /// Runs a script that decides no call.
    pub(super) async fn run<T: FromRedisValue>(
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
    async fn read(&self, after: &ListPosition, presence: &Presence) -> Result<Page, Down> {
        let [own, in_force] =
            [presence.own_file, presence.file_in_force].map(|it| self.names.file_in_use(it));
        let (keys, asked) =
            ([&*self.names.policies, &self.names.vocabularies(), &own, &in_force], Instant::now());
        let ran = self.run(&READ, &keys, |it| {
            it.arg(after.length).arg(&after.mark[..]).arg(&presence.vocabulary)
        });
        let (from, elements, is_last, last_mark, time, file_in_force_is_in_use, other_vocabularies) =
            ran.await?;
        self.clock.correct(Micros::new(time), asked);
        let read_at = Some((Micros::new(time), Instant::now()));
        let end = ListEnd { last_mark, read_at, file_in_force_is_in_use, other_vocabularies };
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

    async fn hand_over(&self, hand_over: &HandOver) -> Result<(), Down> {
        let HandOver { policy, key, labels, carries } = hand_over;
        let [from, to] = labels.map(|label| self.names.usage(policy, label, key));
        self.run(&HAND_OVER, &[&from, &to], |it| it.arg(carries)).await
    }
}
