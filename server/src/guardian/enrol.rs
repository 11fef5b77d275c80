//! An agent's request for an id, from the facts to the answer.

use std::net::IpAddr;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::messages::Outcome;
use saltward_proto::{KeyId, MinionId, PoolName, Secret};
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use super::lifecycle::Newcomer;
use crate::model::{Ending, Event, Hold, Incarnation, TokenRecord, Work};
use crate::policy::enrolment::{self, Claim, Decision, Facts, Holder, Wait};
use crate::policy::holds;
use crate::policy::tokens::{self, Authority};

/// An unchanged hold is written again only this often, to show that it is still wanted.
const HOLD_REFRESH: Duration = Duration::from_secs(600);

/// How soon an agent that is waiting for its turn asks again, and one that is held.
const RETRY_WAITING: Duration = Duration::from_secs(1);
const RETRY_HELD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Ask {
    pub id: MinionId,
    /// The caller has proved that the agent holds it.
    pub key: KeyText,
    pub secret: Option<Secret>,
    pub endorsed_by: Option<KeyId>,
    pub run: Option<u64>,
    pub is_repeat: bool,
    /// The address or network whose allowance of holds this counts against.
    pub source: Option<IpAddr>,
}

#[derive(Debug)]
pub struct Answer {
    pub outcome: Outcome,
    pub obstacle: Option<Failure>,
    pub retry_after: Duration,
    pub warnings: Vec<String>,
    pub restart_minion: bool,
    /// Whether it counts against the address's rate of failures. Asking after a hold does not.
    pub is_new_failure: bool,
    /// The key is not written until Salt has cleared its cache, so the caller must wait and read it back.
    pub awaits_cache: bool,
}

impl Answer {
    fn new(outcome: Outcome, obstacle: Option<Failure>) -> Self {
        let is_new_failure = obstacle.is_some();
        Self {
            outcome,
            obstacle,
            retry_after: RETRY_HELD,
            warnings: Vec::new(),
            restart_minion: false,
            is_new_failure,
            awaits_cache: false,
        }
    }
}

/// One walk of the table.
struct Case<'a> {
    ask: &'a Ask,
    claim: Claim,
    facts: Facts,
    /// The token, if it is valid for this id.
    token: Option<TokenRecord>,
    earlier: Option<Incarnation>,
    hold: Option<Hold>,
}

impl Guardian {
    /// Walks the table. A good answer is given only once the key has been read back from the store.
    pub fn enrol(&mut self, ask: &Ask) -> Result<Answer> {
        ask.id.check_new()?;
        self.settle(&ask.id)?;
        let mut answer = self.transaction(|guardian| {
            let case = guardian.case(ask)?;
            guardian.carry_out(enrolment::decide(&case.claim, &case.facts), case)
        })?;
        if answer.outcome.is_enrolled() {
            self.reconcile_one(&ask.id)?;
            answer.awaits_cache = self.awaits_cache(&ask.id)?;
            if !answer.awaits_cache {
                self.check_accepted(&ask.id, &ask.key)?;
            }
            answer.restart_minion =
                self.roster.enrolled(&ask.id, self.settings.heartbeat.0, self.now).restart_minion;
            let warn = |other| {
                format!(
                    "{other} is accepted too, and Salt takes it for another minion than {}: they differ in letter case",
                    ask.id
                )
            };
            answer.warnings = self.registry.case_twins(&ask.id)?.into_iter().map(warn).collect();
        }
        Ok(answer)
    }

    fn case<'a>(&self, ask: &'a Ask) -> Result<Case<'a>> {
        let (id, key) = (&ask.id, ask.key.id());
        let token = ask.secret.as_ref().map(|secret| self.registry.token_for(secret)).transpose()?;
        let authority =
            token.as_ref().map_or(Authority::None, |token| tokens::authority(token.as_ref(), id, self.now));
        let hold = self.registry.hold(id, key)?;
        let first_asked = hold.as_ref().map_or(self.now.listened, |hold| hold.first_asked);
        let holder = self.holder(id)?.map(|incarnation| self.contested(incarnation)).transpose()?;
        let (past, earlier) = self.past(id, key)?.unzip();
        let facts = Facts {
            bar: self.bar(id, key)?,
            autorejected: holder.is_none() && self.is_autorejected(id)?,
            holder,
            past,
            key_of_another_id: self.registry.is_key_of_another_id(id, key)?,
            masters_disagree: !self.registry.disagreeing(id)?.is_empty(),
            listening: self.listening(),
        };
        let token = token.flatten().filter(|_| authority.pool().is_some());
        Ok(Case {
            ask,
            claim: Claim {
                key,
                authority,
                endorsed_by: ask.endorsed_by,
                first_asked,
                run: ask.run,
                is_repeat: ask.is_repeat,
            },
            facts,
            token,
            earlier,
            hold,
        })
    }

    fn contested(&self, incarnation: Incarnation) -> Result<Holder> {
        let id = &incarnation.minion;
        Ok(Holder {
            pool: self.settings.pool(&incarnation.pool),
            file: self.lookout.file(id),
            shares_key: self.is_ambiguous(id, incarnation.key.id())?,
            protected: self.is_protected(id)?,
            halt: self.halt(&incarnation.pool)?,
            ping: self.vigil.recent_ping(&incarnation, self.now.listened),
            incarnation,
        })
    }

    fn carry_out(&mut self, decision: Decision, case: Case<'_>) -> Result<Answer> {
        let Ask { id, key, .. } = case.ask;
        let holder = case.facts.holder.as_ref().map(|holder| &holder.incarnation);
        let (outcome, event, why, heir_of) = match decision {
            Decision::Adopt => return self.adopt(case),
            Decision::Accept => (Outcome::Accepted, Event::Accepted, with_token(case.token.as_ref()), None),
            Decision::Replace => {
                (Outcome::Replaced, Event::Replaced, self.why_replaced(case.token.as_ref(), holder), None)
            }
            Decision::Rotate => {
                (Outcome::Rotated, Event::Rotated, "the old key signed for it".into(), holder)
            }
            Decision::Reinstate => {
                (Outcome::Reinstated, Event::Reinstated, "its agent is back".into(), case.earlier.as_ref())
            }
            Decision::NeedNewKey => {
                return Ok(Answer::new(Outcome::NewKeyNeeded, Some(Self::word_new_key_needed(id))));
            }
            Decision::Refuse(refusal) => {
                let obstacle = self.word_refusal(refusal, id, key)?;
                self.registry.drop_hold(id, key.id())?;
                self.log_once(Event::Refused, id, key, &obstacle.message)?;
                return Ok(Answer::new(Outcome::Refused, Some(obstacle)));
            }
            Decision::Hold(reason) => {
                return self.put_on_hold(&case, self.word_hold(reason, id, key, holder), false);
            }
            Decision::Wait(wait) => {
                if wait == Wait::ForPing {
                    self.vigil.wish_for_ping(id);
                }
                return self.put_on_hold(&case, self.word_wait(wait, id, key, holder), true);
            }
        };
        if self.dry_run {
            let cause = format!(
                "the server runs with --dry-run; otherwise {id} would be {}",
                text::name_of(&outcome)
            );
            let obstacle = Kind::Held.because("held", &cause).next("Restart the server without that flag.");
            return self.put_on_hold(&case, (cause, obstacle), false);
        }
        self.check_may_write()?;
        // Spent even where the row needed none, so that a grant does not outlive its machine's enrolment.
        let token = self.spend(case.token.as_ref(), heir_of)?;
        let pool = heir_of.map(|old| &old.pool).or(case.claim.authority.pool()).cloned().unwrap_or_default();
        let is_repeatable =
            decision == Decision::Rotate || matches!(case.claim.authority, Authority::Pool(_));
        let newcomer = Newcomer { token, managed: true, is_repeatable, ..Newcomer::unmanaged(id, key, pool) };
        self.admit(newcomer, event, &why)?;
        Ok(Answer::new(outcome, None))
    }

    /// Row 2. Asking again with the same key and token changes nothing.
    fn adopt(&mut self, case: Case<'_>) -> Result<Answer> {
        let Ask { id, key, .. } = case.ask;
        let known = match case.facts.holder.map(|holder| holder.incarnation) {
            Some(holder) if holder.key.id() == key.id() => holder,
            _ => {
                let newcomer = Newcomer::unmanaged(id, key, PoolName::default());
                self.succeed(
                    newcomer,
                    Ending::Replaced,
                    Event::Noticed,
                    "written over the old key, and its machine has it",
                )?
            }
        };
        // A token that it came in with has had its say, and must not undo an operator's move.
        let new_token = case.token.as_ref().filter(|token| known.token.as_ref() != Some(&token.id));
        let adopted = Incarnation {
            key: key.clone(),
            pool: new_token
                .filter(|_| known.pool.is_default())
                .map_or(&known.pool, |token| &token.pool)
                .clone(),
            token: self.spend(case.token.as_ref(), Some(&known))?,
            managed: true,
            unexplained: false,
            ..known.clone()
        };
        if !known.managed {
            self.log(
                Event::Adopted,
                Some(id),
                Some(key),
                format!("its agent proved the key; pool {}", adopted.pool),
            )?;
            self.registry.release_consul_claims(id, self.now.listened)?;
        } else if adopted.pool != known.pool {
            self.log(Event::Moved, Some(id), Some(key), format!("to pool {} by its token", adopted.pool))?;
        }
        if !known.managed
            || (&adopted.pool, &adopted.token) != (&known.pool, &known.token)
            || !key.reads_the_same(&known.key)
        {
            self.save(&adopted)?;
        }

        self.registry.drop_hold(id, key.id())?;

        let files = self.registry.seen(id)?;
        let can_sign_in = files.key(Folder::Accepted).is_some_and(|accepted| accepted.reads_the_same(key))
            && !files.has(Folder::Pending);
        // Another machine's denied key does no harm, and an operator may be about to approve it.
        let clear_denied = files.has(Folder::Denied)
            && (!known.managed || files.key(Folder::Denied).map(KeyText::id) == Some(key.id()));
        if (!can_sign_in || clear_denied) && !self.dry_run {
            self.registry.owe(id, Work { clear_denied, ..Work::ACCEPT })?;
        }
        Ok(Answer::new(if known.managed { Outcome::Unchanged } else { Outcome::Adopted }, None))
    }

    /// Counts a use of `token`, unless `machine` came in with it. Returns the token to remember.
    fn spend(&self, token: Option<&TokenRecord>, machine: Option<&Incarnation>) -> Result<Option<String>> {
        let earlier = machine.and_then(|machine| machine.token.clone());
        match token {
            Some(token) if earlier.as_ref() != Some(&token.id) => {
                self.registry.spend_token(&token.id).map(|()| Some(token.id.clone()))
            }
            _ => Ok(earlier),
        }
    }

    /// `reason` is stored, so unlike `obstacle` it says nothing that changes by the second.
    fn put_on_hold(
        &mut self,
        case: &Case<'_>,
        (reason, obstacle): (String, Failure),
        waiting: bool,
    ) -> Result<Answer> {
        let Ask { id, key, .. } = case.ask;
        let (outcome, event) =
            if waiting { (Outcome::Waiting, Event::Waiting) } else { (Outcome::Held, Event::Held) };
        let token = case.token.as_ref().map(|token| token.id.clone());
        let retry_after = if waiting { RETRY_WAITING } else { RETRY_HELD };
        let source = case.ask.source.map(|source| source.to_string());
        let origin = format!("{} {}", source.unwrap_or_default(), token.as_deref().unwrap_or_default());
        if case.hold.is_none() && !holds::has_room(self.registry.crowd(id, &origin)?, token.is_some()) {
            let obstacle = obstacle.next(format_args!(
                "Too many keys are held for this one to be recorded. Decline some, or give this machine a grant: {}",
                format_args!("saltward token create --id {}", text::shell_word(id.as_str()))
            ));
            return Ok(Answer { retry_after, ..Answer::new(outcome, Some(obstacle)) });
        }
        let same = case.hold.as_ref().filter(|old| (&old.reason, &old.token) == (&reason, &token));
        if same.is_none() {
            self.log(event, Some(id), Some(key), &reason)?;
        }
        if same.is_none_or(|old| self.now.listened - old.last_asked >= HOLD_REFRESH) {
            let (first_asked, last_asked, source) =
                (case.claim.first_asked, self.now.listened, Some(self.actor.clone()));
            let hold = Hold {
                minion: id.clone(),
                key: key.clone(),
                waiting,
                reason,
                source,
                token,
                first_asked,
                last_asked,
                origin: case.hold.as_ref().map_or(Some(origin), |old| old.origin.clone()),
            };
            self.registry.save_hold(&hold)?;
        }
        Ok(Answer {
            retry_after,
            is_new_failure: case.hold.is_none(),
            ..Answer::new(outcome, Some(obstacle))
        })
    }

    fn why_replaced(&self, token: Option<&TokenRecord>, holder: Option<&Incarnation>) -> String {
        let silence = holder
            .filter(|_| token.is_some_and(|token| token.minion.is_none()))
            .map(|holder| self.word_silence(holder));
        with_token(token)
            + &silence.map(|silence| format!(", after its holder was {silence}")).unwrap_or_default()
    }
}

fn with_token(token: Option<&TokenRecord>) -> String {
    token.map_or_else(String::new, |token| format!("with {} {}", super::tokens::noun(token.kind), token.id))
}
