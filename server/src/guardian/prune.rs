//! Retiring for silence at an operator's word.

use std::collections::{HashMap, HashSet};

use saltward_base::span::roughly;
use saltward_base::{Kind, Result};

use super::{Guardian, LastPing};
use crate::admin::{Changes, Prune};
use crate::model::Ending;
use crate::policy::silence::{self, Spared};
use crate::roster::Member;

impl Guardian {
    /// What `prune` would retire if none of it answered a ping.
    pub fn plan_prune(&self, prune: &Prune) -> Result<Changes> {
        if !self.lookout.vanished.is_empty() {
            return Err(Kind::Failed
                .because("keys-vanished", "many keys have vanished from the master, so nothing is pruned")
                .next("Deal with that first: saltward status"));
        }
        let members = self.roster.members();
        let unseen = members
            .iter()
            .filter(|(id, _)| {
                prune.glob.as_ref().is_none_or(|glob| glob.matches(id))
                    && !prune.exclude.iter().any(|glob| glob.matches(id))
            })
            .filter(|(_, member)| prune.pool.as_ref().is_none_or(|pool| *pool == member.pool))
            .filter(|(_, member)| member.standing.life.silence(self.now.watch) >= prune.unseen_for.0);

        let mut plan = Changes { dry_run: true, ..Changes::default() };
        for (id, Member { standing, .. }) in unseen {
            match silence::spared_from_prune(standing, prune.unseen_for.0, self.hearing()) {
                Some(Spared::Protected) => plan.left(Some(id), "it is protected"),
                Some(Spared::Heartbeats) => plan.left(Some(id), "its agent heartbeats"),
                Some(Spared::ServerJustStarted) => {
                    plan.left(Some(id), "its agent has not had time to find this server")
                }
                None => plan
                    .did(Some(id), format!("unseen for {}", roughly(standing.life.silence(self.now.watch)))),
            }
        }
        Ok(plan)
    }

    pub fn prune(&mut self, prune: &Prune, ping: &LastPing) -> Result<Changes> {
        if prune.yes {
            self.check_may_write()?;
        }
        let silent: HashMap<_, _> = self.unanswered(ping)?.into_iter().collect();
        let mut changes = Changes { dry_run: !prune.yes, ..Changes::default() };
        self.transaction(|guardian| {
            let plan = guardian.plan_prune(prune)?;
            let still_due: HashSet<_> = plan.changed.into_iter().filter_map(|note| note.id).collect();
            changes.skipped = plan.skipped;
            let spared: HashSet<_> = changes.skipped.iter().filter_map(|note| note.id.clone()).collect();
            for id in ping.asked.iter().filter(|id| !spared.contains(id)) {
                let is_silent =
                    silent.get(id).and_then(|member| guardian.still_silent(id, member, ping)).is_some();
                match guardian.holder(id)?.filter(|_| is_silent && still_due.contains(id)) {
                    Some(holder) if !prune.yes => changes.did(Some(id), guardian.word_silence(&holder)),
                    Some(holder) => {
                        let why = format!("pruned: {}", guardian.word_silence(&holder));
                        guardian.remove(holder, Ending::Pruned, &why)?;
                        changes.did(Some(id), why);
                    }
                    None if ping.answered.contains(id) => changes.left(Some(id), "it answered the ping"),
                    None => changes.left(Some(id), "it showed life, or changed, during the ping"),
                }
            }
            Ok(())
        })?;
        self.reconcile_all()?.map_or(Ok(changes), Err)
    }
}
