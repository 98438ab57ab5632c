//! Finds out which other daemons of the host class are running.

use std::collections::BTreeSet;

use actix::{AsyncContext, Context, WrapFuture};
use futures::future::join_all;

use super::Supervisor;
use crate::{
    actors::tasks::ScopedFuture,
    store::{Presence, UNNAMED_DAEMON},
};

/// The names come from the store. A lease that is taken over drops its name, which makes room for the next.
const MAX_SHARDS_ASKED: usize = 64;

impl Supervisor {
    /// It is no reason to stand still: the two may watch different namespaces.
    pub(super) fn warn_of_unnamed_daemon(&self, context: &mut Context<Self>) {
        let (is_shard, store) = (self.settings.policy.shard.is_some(), self.leader.services.store.clone());
        let looking = async move {
            if is_shard && store.shard_presence(None).await == Presence::Running {
                tracing::error!("{UNNAMED_DAEMON}");
            }
        };
        context.spawn(looking.into_actor(self));
    }

    pub(super) fn look_for_absent_shards(&mut self, context: &mut Context<Self>) {
        let policy = &self.settings.policy;
        if policy.shard.is_none() || !policy.allocate || self.roll_call.is_some() {
            return;
        }
        let (shards, store) = (self.fleet.shards_relied_on(), self.leader.services.store.clone());
        let absent = async move {
            let ask =
                async |shard: String| (store.shard_presence(Some(&shard)).await == Presence::Absent).then_some(shard);
            let answers = join_all(shards.into_iter().take(MAX_SHARDS_ASKED).map(&ask)).await;
            BTreeSet::from_iter(answers.into_iter().flatten())
        };
        self.roll_call = Some(ScopedFuture::new(context, self, absent, |supervisor, absent, context| {
            supervisor.roll_call = None;
            supervisor.fleet.set_absent_shards(&absent);
            supervisor.settle(context);
        }));
    }
}
