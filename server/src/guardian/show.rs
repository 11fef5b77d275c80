//! Everything about one id: what is so, why, and what mends it.

use saltward_base::span::roughly;
use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyText};

use super::listing::state_in;
use super::{Guardian, problems};
use crate::api::{Explanation, KeyDetail, KeyRow, Problem, State};
use crate::model::{Incarnation, Rule};
use crate::policy::enrolment::File;

/// As much of the past as fits one screen.
const LOG_LINES: u64 = 5;
const PAST_KEYS: usize = 2;

impl Guardian {
    pub fn show(&mut self, id: &MinionId) -> Result<Explanation> {
        // A file that cannot be read is one of the things to explain.
        self.settle(id)
            .or_else(|failure| if self.faults.contains_key(id) { Ok(()) } else { Err(failure) })?;
        let mut log = self.registry.recent_log(id, LOG_LINES)?;
        log.reverse();
        let latest = self.registry.latest_incarnation(id)?;
        let consul_tokens =
            latest.map(|latest| self.registry.consul_claims(&latest.id)).transpose()?.unwrap_or_default();
        let explanation = Explanation {
            id: id.clone(),
            keys: self.key_details(id)?,
            problems: self.all_problems_of(id)?,
            consul_tokens,
            log,
        };
        if explanation.keys.is_empty() && explanation.problems.is_empty() && explanation.log.is_empty() {
            let alike = self.registry.case_twins(id)?.pop();
            let next = alike.map_or_else(
                || "See what there is with: saltward list".into(),
                |alike| format!("Letter case counts: there is {alike}."),
            );
            return Err(Kind::Failed
                .because("not-found", format_args!("neither Salt nor saltward knows the id {id}"))
                .next(next));
        }
        Ok(explanation)
    }

    fn key_details(&self, id: &MinionId) -> Result<Vec<KeyDetail>> {
        let files = self.registry.seen(id)?;
        let mut keys = Vec::new();
        let mut add = |row: KeyRow, key: Option<&KeyText>, detail: String| {
            keys.push(KeyDetail {
                row,
                file_fingerprint: key.map(|key| key.file_fingerprint(self.salt.hash_type)),
                detail,
            });
        };
        if let Some((holder, member)) = self.holder(id)?.zip(self.roster.get(id)) {
            let row = self.holder_row(id, &member, self.registry.is_shared_key(id, member.key)?);
            let file = files.key(Folder::Accepted).filter(|file| file.id() == member.key);
            add(row, Some(file.unwrap_or(&holder.key)), self.word_life(&holder));
        }
        for (folder, key) in files.iter().filter(|(folder, _)| *folder != Folder::Accepted) {
            add(self.bare_row(id, state_in(folder), key), key, format!("in {}", folder.name()));
        }
        for hold in self.registry.holds(id)? {
            let asker = hold.source.as_ref().map(|source| format!("; asked by {source}")).unwrap_or_default();
            add(self.hold_row(&hold)?, Some(&hold.key), hold.reason.clone() + &asker);
        }
        for old in self.registry.history(id)?.iter().filter(|old| old.end.is_some()).take(PAST_KEYS) {
            let state = if self.is_banned(id, &old.key)? { State::Banned } else { State::Retired };
            add(
                self.past_row(old, state),
                Some(&old.key),
                old.end.map(|end| format!("{} at {}", end.how.phrase(), end.at)).unwrap_or_default(),
            );
        }
        Ok(keys)
    }

    fn word_life(&self, holder: &Incarnation) -> String {
        let (life, now) = (&holder.life, self.now.listened);
        let heard = match (life.beat_at, life.last_seen) {
            (Some(beat), _) if beat >= life.seen_at => format!("last heartbeat {} ago", roughly(now - beat)),
            (_, Some(_)) => format!("unseen for {}", roughly(life.silence(now))),
            (_, None) => format!("never seen in {}", roughly(life.silence(now))),
        };
        format!("accepted, in pool {}; {heard}", holder.pool)
    }

    /// Also what `status` leaves out, because it is in order but keeps this id from signing in.
    fn all_problems_of(&self, id: &MinionId) -> Result<Vec<Problem>> {
        let mut found = self.problems_of(id)?;
        let mut add =
            |code, message: String, fix: String| found.push(Problem::new(code, [id.clone()], message, fix));
        let (files, latest) = (self.registry.seen(id)?, self.registry.latest_incarnation(id)?);
        let holder = self.holder(id)?;
        let is_banned = self.registry.rules(id)?.contains(&Rule::BanId);
        if is_banned {
            add("banned", format!("{id} is banned"), id.command("unban", ""));
        }
        if files.has(Folder::Rejected) {
            add(
                "rejected",
                format!("Salt refuses every key for {id}, which is rejected"),
                self.store.command_to_remove(Folder::Rejected, id),
            );
        }
        if self.lookout.file(id) == File::Vanished {
            add(
                "keys-vanished",
                format!("the key of {id} vanished with many others"),
                id.command("restore", ""),
            );
        }
        if let Some(key) = files.key(Folder::Denied)
            && let Some((past, _)) = self.past(id, key.id())?
        {
            let message = format!(
                "a machine still signs in with {}, which {}, and is denied",
                self.short(key),
                past.end.how.phrase()
            );
            add(
                "old-key-denied",
                message,
                format!(
                    "Stop that minion, or if it is the right one: {}",
                    self.command_for("approve", id, key)
                ),
            );
        }
        match (&holder, files.key(Folder::Pending), latest.and_then(|latest| latest.end)) {
            (None, ..) if files.has(Folder::Accepted) => {
                add(
                    "empty-key",
                    format!("the accepted file of {id} is blank, so Salt denies every key"),
                    self.store.command_to_remove(Folder::Accepted, id),
                );
            }
            (None, Some(key), _) => add(
                "pending",
                format!("{id} waits for its key to be accepted"),
                self.command_for("approve", id, key),
            ),
            (None, None, Some(end)) if !is_banned => add(
                "retired",
                format!("the last key of {id} {}", end.how.phrase()),
                id.command("restore", ""),
            ),
            _ => {}
        }
        if let Some(holder) = holder {
            let sharers = self.registry.sharing_ids(id, holder.key.id())?;
            found.extend(
                (!sharers.is_empty())
                    .then(|| self.shared_key(sharers.into_iter().chain([id.clone()]).collect()))
                    .flatten(),
            );
            found.extend(
                holder
                    .life
                    .outlives_its_agent(self.now.listened)
                    .then(|| problems::silent_agents([id.clone()].into())),
            );
        }
        Ok(found)
    }
}
