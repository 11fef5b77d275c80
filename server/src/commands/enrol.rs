//! An agent's request for an id, from the facts to the answer.

use std::net::IpAddr;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::messages::Outcome;
use saltward_proto::{KeyId, MinionId, Secret};
use saltward_salt::PlainKey;

use super::authority::{self, Unproven};
use super::read_back;
use super::silence::PingState;
use crate::keys::lifecycle::{self, Newcomer};
use crate::keys::{caches, tpms};
use crate::model::{Event, Hold, Incarnation, Proven, Shown, TokenRecord, Way};
use crate::policy::enrolment::{self, Claim, Decision, Facts, Holder, Refusal, Wait};
use crate::policy::holds::{self, Update};
use crate::policy::inventories::Word;
use crate::policy::tokens::Authority;
use crate::policy::{self, adoption};
use crate::registry::{Change, Context, Transaction};
use crate::views;
use crate::views::wording::{self, Held};

/// How soon an agent that is waiting for its turn asks again, and one that is held.
const RETRY_WAITING: Duration = Duration::from_secs(1);
const RETRY_HELD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Request {
    pub id: MinionId,
    /// The caller has proved that the agent holds it.
    pub key: PlainKey,
    pub secret: Option<Secret>,
    /// These three have been checked by the caller too.
    pub proof: Option<Result<Proven, Unproven>>,
    pub tpm: Option<KeyId>,
    pub endorsed_by: Option<KeyId>,
    pub run: Option<u64>,
    pub is_repeat: bool,
    /// Whether the id matches `autoreject_file`, if the caller has found that out before its turn.
    pub autorejected: Option<bool>,
    /// The address or network whose allowance of holds this counts against.
    pub source: Option<IpAddr>,
    pub address: Option<IpAddr>,
}

impl Request {
    fn shown(&self) -> Shown {
        Shown { proof: self.proof.clone().and_then(Result::ok), tpm: self.tpm }
    }

    fn unproven(&self) -> Option<&Unproven> {
        self.proof.as_ref()?.as_ref().err()
    }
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
        let (is_new_failure, retry_after) = (obstacle.is_some(), RETRY_HELD);
        let (warnings, restart_minion, awaits_cache) = Default::default();
        Self { outcome, obstacle, retry_after, warnings, restart_minion, is_new_failure, awaits_cache }
    }
}

/// A request with all that bears on it.
struct Case<'a> {
    request: &'a Request,
    claim: Claim,
    facts: Facts,
    /// The token, if the claim rests on it.
    token: Option<TokenRecord>,
    earlier: Option<Incarnation>,
    hold: Option<Hold>,
}

pub fn decide(tx: &Transaction, pings: &mut PingState, request: &Request) -> Result<Answer> {
    let case = gather_facts(tx, pings, request)?;
    let decision = enrolment::decide(&case.claim, &case.facts);
    if decision == Decision::Wait(Wait::ForPing) {
        pings.request_ping(&request.id);
    }
    record(tx, decision, &case)
}

/// Completes a good answer, once the reconciler has had its turn.
pub fn confirm(cx: &Context, request: &Request, answer: Answer) -> Result<Answer> {
    let Request { id, key, address, .. } = request;
    let awaits_cache = caches::is_awaited(cx, id)?;
    if !awaits_cache {
        read_back::check_accepted(cx, id, key)?;
    }
    let restart_minion = cx.roster.enrolled(id, *address, cx.settings.heartbeat.0, cx.now).restart_minion;
    let why = format!("Salt takes it for another minion than {id}: they differ in letter case");
    let mut warnings =
        Vec::from_iter(cx.case_twins(id)?.iter().map(|twin| format!("{twin} is accepted too, and {why}")));
    warnings
        .extend(request.unproven().map(|it| format!("the key is in without its proof: {}", it.told.message)));
    warnings.extend(request.tpm.map_or(Ok(None), |tpm| wording::tpm_caveat(cx, id, tpm))?);
    Ok(Answer { awaits_cache, restart_minion, warnings, ..answer })
}

fn gather_facts<'a>(cx: &Context, pings: &PingState, request: &'a Request) -> Result<Case<'a>> {
    let (&Request { ref id, endorsed_by, run, is_repeat, .. }, key) = (request, request.key.id());
    let token = request.secret.as_ref().map(|secret| cx.token_for(secret)).transpose()?;
    let authority = authority::strongest(
        cx,
        id,
        token.as_ref().map(Option::as_ref),
        request.proof.as_ref(),
        request.tpm,
    )?;
    let token = token.flatten().filter(|_| authority.is_a_token());
    let (hold, (facts, earlier)) = (cx.hold(id, key)?, facts(cx, pings, id, key, request.autorejected)?);
    let first_asked = hold.as_ref().map_or(cx.now.listened, |hold| hold.first_asked);
    let claim = Claim { key, authority, endorsed_by, first_asked, run, is_repeat };
    Ok(Case { request, claim, facts, token, earlier, hold })
}

/// Also returns the incarnation that `key` was, if it has had `id` and lost it.
pub(super) fn facts(
    cx: &Context,
    pings: &PingState,
    id: &MinionId,
    key: KeyId,
    autorejected: Option<bool>,
) -> Result<(Facts, Option<Incarnation>)> {
    let (past, earlier) = cx.past(id, key)?.unzip();
    let holder = cx.holder(id)?.map(|incarnation| holder_facts(cx, pings, incarnation)).transpose()?;
    let facts = Facts {
        bar: cx.bar(id, key)?,
        autorejected: holder.is_none() && autorejected.map_or_else(|| cx.is_autorejected(id), Ok)?,
        holder,
        past,
        key_of_another_id: cx.is_key_of_another_id(id, key)?,
        masters_disagree: !cx.disagreeing(id)?.is_empty(),
        listening: cx.listening(),
    };
    Ok((facts, earlier))
}

fn holder_facts(cx: &Context, pings: &PingState, incarnation: Incarnation) -> Result<Holder> {
    let (id, sightings) = (&incarnation.minion, &incarnation.origin.sightings);
    let word = cx.inventories_in(sightings)?.word(sightings, incarnation.life.seen_at);
    Ok(Holder {
        pool: cx.settings.pool(&incarnation.pool),
        file: cx.findings().file(id),
        shares_key: cx.is_ambiguous(id, incarnation.key.id())?,
        protected: cx.is_protected(id)?,
        is_gone: matches!(word, Some(Word::Gone { .. })),
        halt: cx.halt()?.or(pings.brake(&incarnation.pool)),
        ping: pings.recent_ping(&incarnation, cx.now.listened),
        incarnation,
    })
}

fn record(tx: &Transaction, decision: Decision, case: &Case) -> Result<Answer> {
    let Request { id, key, .. } = case.request;
    let (holder, authority) = (case.facts.holder.as_ref().map(|it| &it.incarnation), &case.claim.authority);
    let (way, means) = way_in(case);
    let (outcome, event, why, same_machine) = match decision {
        Decision::Adopt => return adopt(tx, case, holder),
        Decision::Accept => (Outcome::Accepted, Event::Accepted, means, None),
        Decision::Replace => {
            let after = match (way, holder) {
                (Way::Grant, _) | (_, None) => String::new(),
                (Way::Tpm, Some(holder)) if holder.life.has_shut_down() => {
                    ", after its holder shut down".into()
                }
                (_, Some(holder)) => format!(", after its holder was {}", wording::silence(tx, holder)),
            };
            (Outcome::Replaced, Event::Replaced, means + &after, None)
        }
        Decision::Rotate => (Outcome::Rotated, Event::Rotated, "the old key signed for it".into(), holder),
        Decision::Reinstate => {
            (Outcome::Reinstated, Event::Reinstated, "its agent is back".into(), case.earlier.as_ref())
        }
        Decision::NeedNewKey => {
            return Ok(Answer::new(Outcome::NewKeyNeeded, Some(wording::new_key_needed(id))));
        }
        Decision::Refuse(refusal) => return refuse(tx, case.request, refusal),
        Decision::Hold(reason) => return hold(tx, case, wording::hold(tx, reason, id, key, holder), false),
        Decision::Wait(wait) => return hold(tx, case, wording::wait(tx, wait, id, key, holder), true),
    };
    if tx.dry_run {
        let cause =
            format!("the server runs with --dry-run; otherwise {id} would be {}", text::name_of(&outcome));
        let obstacle = Kind::Held.because("held", &cause).next("Restart the server without that flag.");
        return hold(tx, case, (cause, obstacle), false);
    }
    tx.check_may_write()?;
    // The agent asks again, and gets in once the master is mended.
    read_back::check_would_sign_in(tx, id, key).map_err(|failure| failure.of_kind(Kind::Unreachable))?;
    // Spent even where the row needed none, so that a grant does not outlive its machine's enrolment.
    let token = spend(tx, case, same_machine)?;
    let pool = same_machine.map(|old| &old.pool).or(authority.pool()).cloned().unwrap_or_default();
    let is_repeatable = decision == Decision::Rotate || (authority.pool().is_some() && way != Way::Grant);
    // The key alone, as when it is rotated or comes back, binds no TPM.
    let shown = Shown { tpm: case.request.tpm.filter(|_| same_machine.is_none()), ..case.request.shown() };
    let way = Some(way).filter(|_| same_machine.is_none());
    // The agent's own form of a key that comes back is taken only if Salt would deny it the archived one.
    let archived =
        case.earlier.clone().filter(|it| decision == Decision::Reinstate && it.key.reads_the_same(key));
    let mut newcomer = match archived {
        Some(earlier) => Newcomer::returning(earlier)?,
        None => Newcomer::new(id, key, pool, way),
    };
    newcomer.token = token;
    newcomer.managed = true;
    newcomer.is_repeatable = is_repeatable;
    newcomer.shown = shown;
    lifecycle::admit(tx, newcomer, event, &why).map(|()| Answer::new(outcome, None))
}

/// For a claim that has authority: how it gets in, and that in words for the log.
fn way_in(Case { request, claim, token, .. }: &Case) -> (Way, String) {
    let with_token =
        token.as_ref().map(|token| format!("with {}", views::tokens::name(token))).unwrap_or_default();
    match (&claim.authority, request.shown().proof) {
        (Authority::Grant { .. }, _) => (Way::Grant, with_token),
        (Authority::Tpm(_), _) => (Way::Tpm, "by its TPM".into()),
        (Authority::Proof { .. }, Some(Proven { attested, .. })) => {
            (Way::Proof, format!("by the join rule {}, as machine {}", attested.rule, attested.machine))
        }
        _ => (Way::PoolToken, with_token),
    }
}

fn refuse(tx: &Transaction, request: &Request, refusal: Refusal) -> Result<Answer> {
    let Request { id, key, .. } = request;
    let (obstacle, detail) = match request.unproven().filter(|_| refusal == Refusal::Proof) {
        // Its issuer is down, which is no verdict. A key that waits keeps its place.
        Some(Unproven { told, .. }) if told.kind == Kind::Unreachable => return Err(told.clone()),
        Some(Unproven { told, detail }) => (told.clone(), detail.clone()),
        None => {
            wording::refusal(tx, refusal, id, key).map(|obstacle| (obstacle.clone(), obstacle.message))?
        }
    };
    tx.drop_hold(id, key.id())?;
    tx.log_once(Event::Refused, id, key, &detail)?;
    Ok(Answer::new(Outcome::Refused, Some(obstacle)))
}

/// Row 2. Asking again with the same key and token changes nothing.
fn adopt(tx: &Transaction, case: &Case, holder: Option<&Incarnation>) -> Result<Answer> {
    let Request { id, key, .. } = case.request;
    let why = "written over the old key, and its machine has it";
    let known = match holder.filter(|holder| holder.key.id() == key.id()) {
        Some(holder) => holder.clone(),
        None => {
            lifecycle::begin(
                tx,
                Newcomer::new(id, key, lifecycle::pool_for_found_key(tx, id)?, Some(Way::Salt)),
                Event::Noticed,
                why,
            )?
            .0
        }
    };
    if let Some(adopted) =
        adoption::adopt(&known, key, case.token.as_ref(), case.request.shown().proof.as_ref())
    {
        spend(tx, case, Some(&known))?;
        let pool = &adopted.pool;
        if !known.managed {
            tx.log_for(&adopted, Event::Adopted, &format!("its agent proved the key; pool {pool}"))?;
            tx.note(Change::Confirmed(id.clone()));
        } else if adopted.pool != known.pool {
            tx.log_for(&adopted, Event::Moved, &format!("to pool {pool} by its token or proof"))?;
        }
        tx.save_incarnation(&adopted)?;
    }
    let bound = tx.tpm(id)?.map(|it| it.tpm);
    let tpm = policy::tpms::after_adoption(bound, case.request.tpm, &case.claim.authority);
    if let Some(tpm) = tpm.filter(|&tpm| Some(tpm) != bound) {
        tpms::bind(tx, id, tpm, None, case.token.as_ref().map(|token| token.id.as_str()))?;
    }
    tx.drop_hold(id, key.id())?;
    let work = adoption::work(known.managed, key, &tx.seen(id)?).filter(|_| !tx.dry_run);
    work.map_or(Ok(()), |work| tx.owe(id, work))?;
    Ok(Answer::new(if known.managed { Outcome::Unchanged } else { Outcome::Adopted }, None))
}

/// Counts a use of the token, unless `machine` came in with it. Returns the token to remember.
fn spend(tx: &Transaction, case: &Case, machine: Option<&Incarnation>) -> Result<Option<String>> {
    let earlier = machine.and_then(|machine| machine.token.clone());
    let new = case.token.as_ref().filter(|token| earlier.as_ref() != Some(&token.id));
    let Some(token) = new else { return Ok(earlier) };
    tx.spend_token(&token.id).map(|()| Some(token.id.clone()))
}

fn hold(tx: &Transaction, case: &Case, (reason, obstacle): Held, waiting: bool) -> Result<Answer> {
    let (Request { id, key, source, .. }, old) = (case.request, case.hold.as_ref());
    let (outcome, event, retry_after) = match waiting {
        true => (Outcome::Waiting, Event::Waiting, RETRY_WAITING),
        false => (Outcome::Held, Event::Held, RETRY_HELD),
    };
    let (source, token) =
        (source.map(|it| it.to_string()), case.token.as_ref().map(|token| token.id.clone()));
    let has_authority = case.claim.authority.pool().is_some();
    let means = token.as_deref().unwrap_or(if has_authority { "proof" } else { "" });
    let origin = format!("{} {means}", source.unwrap_or_default());
    if old.is_none() && !holds::has_room(tx.count_holds(id, &origin)?, has_authority) {
        let advice =
            "Too many keys are held for this one to be recorded. Decline some, or give this machine a grant";
        let next = format!("{advice}: saltward token create --id {}", text::shell_word(id.as_str()));
        return Ok(Answer { retry_after, ..Answer::new(outcome, Some(obstacle.next(next))) });
    }
    let (source, origin) = (Some(tx.actor.clone()), old.map_or(Some(origin), |old| old.origin.clone()));
    let (first_asked, new) = (case.claim.first_asked, Hold::new(id, key.clone().into(), reason, tx.now));
    let asked_at = old.map_or(new.asked_at, |old| old.asked_at);
    let new =
        Hold { waiting, source, token, first_asked, asked_at, origin, shown: case.request.shown(), ..new };
    match holds::update(old, &new) {
        Update::LogAndSave => {
            tx.log(event, Some(id), Some(key), &new.reason).and_then(|_| tx.save_hold(&new))?
        }
        Update::Save => tx.save_hold(&new)?,
        Update::Nothing => {}
    }
    Ok(Answer { retry_after, is_new_failure: old.is_none(), ..Answer::new(outcome, Some(obstacle)) })
}
