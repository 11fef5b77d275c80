//! Retiring for silence at an operator's word.

use saltward_base::span::roughly;
use saltward_base::{Kind, Result};
use saltward_proto::MinionId;

use super::{Guardian, LastPing};
use crate::api::{Changes, Prune};
use crate::model::Ending;
use crate::policy::silence::{self, Spared};
use crate::roster::Member;

impl Prune {
    pub(super) fn covers(&self, id: &MinionId) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.matches(id))
            && !self.exclude.iter().any(|glob| glob.matches(id))
    }
}

impl Guardian {
    /// What `prune` would retire if none of it answered a ping.
    pub fn plan_prune(&self, prune: &Prune) -> Result<Changes> {
        self.check_may_prune()?;
        let mut plan = Changes { dry_run: true, ..Changes::default() };
        for (id, member) in
            self.roster.members().iter().filter(|(id, member)| self.is_unseen(prune, id, member))
        {
            match self.spared(prune, member) {
                Some(why) => plan.left(Some(id), why),
                None => plan.did(
                    Some(id),
                    format!("unseen for {}", roughly(member.record.life.silence(self.now.listened))),
                ),
            }
        }
        Ok(plan)
    }

    pub(super) fn prune(
        &mut self,
        prune: &Prune,
        ping: &LastPing,
        id: &MinionId,
        changes: &mut Changes,
    ) -> Result<()> {
        self.check_may_prune()?;
        let member = self.failed(ping, id)?.filter(|member| self.is_unseen(prune, id, member));
        match (member.map(|member| self.spared(prune, &member)), self.holder(id)?) {
            (Some(Some(why)), _) => changes.left(Some(id), why),
            (Some(None), Some(holder)) if !prune.yes => changes.did(Some(id), self.word_silence(&holder)),
            (Some(None), Some(holder)) => {
                let why = format!("pruned: {}", self.word_silence(&holder));
                self.check_may_write()?;
                self.remove(holder, Ending::Pruned, &why)?;
                changes.did(Some(id), why);
            }
            _ if ping.answered.contains(id) => changes.left(Some(id), "it answered the ping"),
            _ => changes.left(Some(id), "it showed life, or changed, during the ping"),
        }
        Ok(())
    }

    fn is_unseen(&self, prune: &Prune, id: &MinionId, member: &Member) -> bool {
        prune.covers(id)
            && prune.pool.as_ref().is_none_or(|pool| *pool == member.pool)
            && member.record.life.silence(self.now.listened) >= prune.unseen_for.0
    }

    fn spared(&self, prune: &Prune, member: &Member) -> Option<&'static str> {
        silence::spared_from_prune(&member.record, prune.unseen_for.0, self.listening()).map(
            |why| match why {
                Spared::Protected => "it is protected",
                Spared::Heartbeats => "its agent heartbeats",
                Spared::ServerJustStarted => "its agent has not had time to find this server",
            },
        )
    }

    fn check_may_prune(&self) -> Result<()> {
        if self.lookout.vanished.is_empty() {
            return Ok(());
        }
        Err(Kind::Failed
            .because("keys-vanished", "many keys have vanished from the master, so nothing is pruned")
            .next("Deal with that first: saltward status"))
    }
}
