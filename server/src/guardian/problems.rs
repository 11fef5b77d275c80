//! What needs an operator, and the command that mends it.

use std::collections::BTreeSet;
use std::time::Duration;

use saltward_base::span::roughly;
use saltward_base::{Result, text};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use crate::api::Problem;
use crate::model::{Incarnation, TokenState};
use crate::policy::enrolment::{Bar, File};
use crate::policy::sharing::{self, Machine};
use crate::policy::tokens;
use crate::registry::Mark;

/// How long before a token that is in use expires, and for how long after, `status` says so.
const EXPIRY_WARNING: Duration = Duration::from_secs(7 * 86_400);

/// A whole fleet may share the key of its image, and a few of them show that they are no proxies.
pub(super) const MOST_GRAINS_READ: usize = 100;

impl Guardian {
    pub fn is_paused(&self) -> Result<bool> {
        Ok(self.global_halt()?.is_some())
    }

    pub fn may_do_timed_work(&self) -> Result<bool> {
        Ok(!self.is_paused()? && self.registry.leads()?)
    }

    /// The problems that are not of one id, and the ids that may have [their own](Self::problems_of).
    pub fn problems(&mut self) -> Result<(Vec<Problem>, Vec<MinionId>)> {
        self.check_brakes()?;
        let mut problems = self.fleet_problems()?;
        let mut troubled: BTreeSet<MinionId> =
            self.registry.all_holds()?.into_iter().map(|hold| hold.minion).collect();
        troubled.extend(self.registry.ids_with_applicants()?);
        troubled.extend(self.lookout.disputed().chain(self.faults.keys()).cloned());
        troubled.extend(self.registry.disagreements()?.into_iter().map(|(id, _)| id));
        let mut agent_silent = BTreeSet::new();
        for (id, member) in self.roster.members().iter() {
            let life = &member.record.life;
            troubled.extend(
                (member.unexplained || member.fault.is_some() || life.is_clone(self.now.listened))
                    .then(|| id.clone()),
            );
            agent_silent.extend(life.outlives_its_agent(self.now.listened).then(|| id.clone()));
        }
        problems.extend(self.cache_problems()?);
        problems.extend(self.shared_keys().into_values().filter_map(|ids| self.shared_key(ids)));
        problems.extend((!agent_silent.is_empty()).then(|| silent_agents(agent_silent)));
        Ok((problems, troubled.into_iter().collect()))
    }

    fn fleet_problems(&self) -> Result<Vec<Problem>> {
        let mut problems = self.master_problems()?;
        if let Err(failure) = self.salt.check_key_dir() {
            problems.push(Problem::from_failure("store-unusable", [], &failure));
        }
        if !self.lookout.vanished.is_empty() {
            let keys = text::count(self.lookout.vanished.len(), "accepted key");
            let (message, fix) = if self.registry.mark(Mark::Restored)?.is_some() {
                (
                    format!(
                        "the registry is a backup, and the master lacks {keys} of it, so saltward has paused. \
                         A backup cannot tell which were retired or banned after it was made"
                    ),
                    "Put back a newer copy of Salt's key folder. Or choose the machines that should be in, each \
                     with: saltward restore ID. For many, see \"Backup and restore\" in the manual. Then drop the rest: saltward resume",
                )
            } else {
                (
                    format!("{keys} vanished from the master at once, so saltward has paused"),
                    "To put them back: saltward restore --since 1h --only vanished. If they were meant to go: saltward resume",
                )
            };
            problems.push(Problem::new("keys-vanished", self.lookout.vanished.iter().cloned(), message, fix));
        }
        if let Some(since) = self.registry.mark(Mark::Paused)? {
            let message = format!("an operator paused saltward {} ago", roughly(self.now.listened - since));
            problems.push(Problem::new("paused", [], message, "saltward resume"));
        }
        for (pool, silent) in &self.vigil.brakes {
            let message = format!(
                "{silent} members of pool {pool} fell silent together, so none there is retired or replaced"
            );
            problems.push(Problem::new(
                "brake",
                [],
                message,
                "Check the network. If those machines are really gone: saltward resume",
            ));
        }
        for token in self.registry.reusable_tokens()?.into_iter().filter(|token| token.uses > 0) {
            let Some(end) = token.expires else { continue };
            let left = self.now.wall.duration_until(end.wall).unsigned_abs();
            let when = match tokens::state(&token, self.now) {
                TokenState::Valid if left < EXPIRY_WARNING => format!("expires in {}", roughly(left)),
                TokenState::Expired if left < EXPIRY_WARNING => "has expired".into(),
                _ => continue,
            };
            let message = format!("{} {} is in use, and {when}", super::tokens::noun(token.kind), token.id);
            let fix = format!(
                "saltward token extend {0} --ttl 30d, or if it has served: saltward token revoke {0}",
                token.id
            );
            problems.push(Problem::new("token-expiring", [], message, fix));
        }
        Ok(problems)
    }

    pub fn problems_of(&self, id: &MinionId) -> Result<Vec<Problem>> {
        let mut problems: Vec<_> = self
            .faults
            .get(id)
            .map(|fault| Problem::from_failure("key-file", [id.clone()], fault))
            .into_iter()
            .collect();
        problems.extend(self.disagreement(id)?);
        let mut add = |code, message: String, fix: String| {
            problems.push(Problem::new(code, [id.clone()], message, fix))
        };
        let either = |key: &KeyText| {
            format!("{}, or: {}", self.command_for("approve", id, key), self.command_for("decline", id, key))
        };

        let holds = self.registry.holds(id)?;
        for hold in holds.iter().filter(|hold| !hold.waiting) {
            add("held", format!("{} is held: {}", self.short(&hold.key), hold.reason), either(&hold.key));
        }
        // A key that has vanished shadows and denies nothing.
        let holder = self.holder(id)?.filter(|_| self.lookout.file(id) != File::Vanished);
        let Some(holder) = holder else { return Ok(problems) };
        let (accepted, files) = (self.short(&holder.key), self.registry.seen(id)?);
        if let Some(key) = files.key(Folder::Denied)
            && holds.iter().all(|hold| hold.key.id() != key.id())
            && !self.is_decided(id, key)?
        {
            let message = format!(
                "a machine that calls itself {id} is locked out: Salt accepts {accepted}, and denied its key, {}",
                self.short(key)
            );
            add("locked-out", message, either(key));
        }
        if let Some(key) = self.denied_form_of(&holder)? {
            let message = format!(
                "{id} is locked out: it sends its accepted key in another form, and Salt compares text"
            );
            add("locked-out", message, self.command_for("approve", id, &key));
        }
        if files.key(Folder::Accepted).is_some_and(|key| key.is_well_formed() && !key.is_loadable()) {
            let message = format!("the accepted key of {id} has a blank line in it, so Salt cannot load it");
            add("locked-out", message, format!("On {id}, run: saltward-agent enroll"));
        }
        if let Some(fault) = self.roster.get(id).and_then(|member| member.fault) {
            let message = format!("the agent of {id} says that its minion cannot sign in here: {fault}");
            add("cannot-sign-in", message, format!("On {id}, run: saltward-agent status"));
        }
        if files.has(Folder::Pending) {
            let message =
                format!("{id} has a pending key beside its accepted one, which locks it out on Salt 3008");
            add("pending-shadows-accepted", message, self.store.command_to_remove(Folder::Pending, id));
        }
        if holder.life.is_clone(self.now.listened) {
            let fix = "On the copy, run: saltward-agent seal, and enrol it under an id of its own";
            add("clone", format!("two machines run as {id} with one key, and both run its jobs"), fix.into());
        }
        if let Some((message, fix)) = self.overwrite_of(&holder)? {
            add("overwritten", message, fix);
        }
        Ok(problems)
    }

    /// The holder's own key in a form that Salt has denied. Where there is an agent, its word on the form counts.
    pub(super) fn denied_form_of(&self, holder: &Incarnation) -> Result<Option<KeyText>> {
        let files = self.registry.seen(&holder.minion)?;
        let is_another_form = |denied: &&KeyText| {
            denied.id() == holder.key.id()
                && denied.check_usable().is_ok()
                && files
                    .key(Folder::Accepted)
                    .is_some_and(|accepted| accepted.id() == denied.id() && !accepted.reads_the_same(denied))
        };
        let has_agent = holder.managed && holder.life.is_beating(self.now.listened);
        Ok(files.key(Folder::Denied).filter(|_| !has_agent).filter(is_another_form).cloned())
    }

    pub(super) fn machine_behind(&self, id: &MinionId) -> Machine {
        let has_agent = self.roster.get(id).is_some_and(|member| member.record.managed);
        let (salt, id) = (self.salt.clone(), id.clone());
        let grains =
            (!has_agent).then(|| self.cache_folder.wait(move || Ok(saltward_salt::is_proxy(&salt, &id))));
        Machine::of(has_agent, grains.and_then(Result::ok).flatten())
    }

    pub(super) fn shared_key(&self, ids: BTreeSet<MinionId>) -> Option<Problem> {
        let machines: Vec<_> = ids.iter().take(MOST_GRAINS_READ).map(|id| self.machine_behind(id)).collect();
        let message = format!("{} have one key, so each can sign in as any of them", text::first_few(&ids));
        let unless = if machines.contains(&Machine::Minion) {
            ". Minions of one host first need a pki_dir each, with a copy of the key"
        } else {
            ". Leave the proxies of one host as they are"
        };
        let fix =
            format!("On all but one, run: saltward-agent seal, and enrol it again with a grant{unless}");
        (!sharing::are_proxies(&machines)).then(|| Problem::new("shared-key", ids, message, fix))
    }

    /// Whether a key's denial is no news: it is the holder's, was once, or an operator has barred it.
    fn is_decided(&self, id: &MinionId, key: &KeyText) -> Result<bool> {
        Ok(self.registry.incarnation(id, key.id())?.is_some()
            || self.bar(id, key.id())?.is_some_and(|bar| bar != Bar::Rejected))
    }

    fn overwrite_of(&self, holder: &Incarnation) -> Result<Option<(String, String)>> {
        let (id, key) = (&holder.minion, &holder.key);
        if matches!(self.lookout.file(id), File::Overwritten(_)) {
            let usurper =
                self.lookout.usurper(id).map_or_else(|| "a blank file".into(), |usurper| self.short(usurper));
            let message = format!(
                "{id} is alive with the key {}, but something wrote {usurper} over the master's copy",
                self.short(key)
            );
            return Ok(Some((message, self.command_for("restore", id, key))));
        }
        let before = if holder.unexplained { self.registry.history(id)?.into_iter().nth(1) } else { None };
        Ok(before.map(|before| {
            let old = self.short(&before.key);
            let message = format!(
                "while saltward was down, {} was written over {old}, the key of the live minion {id}",
                self.short(key)
            );
            let undo = id.command("restore", &format!("--fingerprint {old} --replace"));
            (message, format!("{undo}, or if that was meant: {}", self.command_for("approve", id, key)))
        }))
    }
}

pub(super) fn silent_agents(ids: BTreeSet<MinionId>) -> Problem {
    let message = format!(
        "the agent is silent on {}, but the minion answers Salt, so the key stays",
        text::first_few(&ids)
    );
    Problem::new("agent-silent", ids, message, "There, run: systemctl restart saltward-agent")
}
