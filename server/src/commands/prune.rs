//! Retiring for silence at an operator's word.

use std::sync::Arc;

use saltward_base::span::roughly;
use saltward_base::{Kind, Result, text};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyText};

use super::orders::Preview;
use super::silence::LastPing;
use crate::api::{Changes, Prune};
use crate::keys::lifecycle;
use crate::model::{Ending, Event, ListenTime, MasterKeyChange, Reach, SeenFile, Work};
use crate::policy::history::Evidence;
use crate::policy::inventories::Word;
use crate::policy::silence::{self, Spared};
use crate::registry::{Context, Transaction};
use crate::roster::Member;
use crate::views::{evidence, wording};

#[derive(Clone, Debug)]
pub struct Pruning {
    pub request: Prune,
    pub yes: bool,
    pub reach: Reach,
    /// What a person has agreed to.
    pub confirmed: Option<Arc<Preview>>,
}

impl Pruning {
    pub fn covers(&self, id: &MinionId) -> bool {
        self.reach.has(id)
            && self.confirmed.as_ref().is_none_or(|preview| preview.has(id))
            && self.request.glob.as_ref().is_none_or(|glob| glob.matches(id))
            && !self.request.exclude.iter().any(|it| it.matches(id))
    }
}

/// What `prune` would retire if none of it answered a ping.
pub fn plan(cx: &Context, prune: &Pruning) -> Result<Changes> {
    check_nothing_vanished(cx)?;
    let inventories = cx.inventories()?;
    let key_change = cx.last_master_key_change()?;
    let mut plan = Changes { dry_run: true, ..Changes::default() };
    each_unseen(cx, prune, |id, member| {
        let unseen = format!("unseen for {}", roughly(evidence_of(cx, prune, member).unseen_for()));
        match spared(cx, prune, member, member.word_in(&inventories), key_change.as_ref()) {
            Some(why) => plan.left(Some(id), why),
            None => {
                plan.did(Some(id), evidence::with_machine(cx, &unseen, &member.record.life, &member.machine))
            }
        }
    });
    Ok(plan)
}

/// Says so if `prune` knows less than the operator may think.
pub fn caveat(cx: &Context, prune: &Pruning) -> Result<Option<String>> {
    let no_history = evidence::no_history(&cx.salt).filter(|_| prune.request.folders.is_empty());
    if prune.request.history {
        return Ok(no_history.map(|none| format!("Only saltward's own watch counts, since {none}.")));
    }
    let count = |prune: &Pruning| match prune.request.folders[..] {
        [] => check_nothing_vanished(cx).and_then(|()| count_prunable(cx, prune)),
        _ => unseen_files(cx, prune).map(|files| files.len()),
    };
    let more =
        count(&Pruning { request: Prune { history: true, ..prune.request.clone() }, ..prune.clone() })?
            .saturating_sub(count(prune)?);
    let (watched, time) = (cx.now.listened - ListenTime(0), prune.request.unseen_for);
    let found = match no_history {
        _ if watched >= time.0 && more == 0 => return Ok(None),
        Some(none) => format!("--history would add nothing, since {none}"),
        None if more == 0 => "--history would add nothing".into(),
        None => format!("--history would add {} with no trace in Salt for {time}", text::count(more, "key")),
    };
    Ok(Some(format!("saltward has watched for {}, and counts only that. {found}.", roughly(watched))))
}

fn count_prunable(cx: &Context, prune: &Pruning) -> Result<usize> {
    let inventories = cx.inventories()?;
    let key_change = cx.last_master_key_change()?;
    let mut count = 0;
    each_unseen(cx, prune, |_, member| {
        if spared(cx, prune, member, member.word_in(&inventories), key_change.as_ref()).is_none() {
            count += 1;
        }
    });
    Ok(count)
}

fn each_unseen(cx: &Context, prune: &Pruning, mut visit: impl FnMut(&MinionId, &Member)) {
    cx.roster.each(&Reach::default(), |id, member| {
        if is_unseen(cx, prune, id, member) {
            visit(id, member);
        }
    });
}

pub fn decide(
    tx: &Transaction,
    prune: &Pruning,
    ping: &LastPing,
    id: &MinionId,
    out: &mut Changes,
) -> Result<()> {
    check_nothing_vanished(tx)?;
    let member = ping.unanswered(tx, id)?.filter(|member| is_unseen(tx, prune, id, member));
    let Some((member, holder)) = member.zip(tx.holder(id)?) else {
        let answered = ping.answered.contains(id);
        out.left(
            Some(id),
            if answered { "it answered the ping" } else { "it showed life, or changed, during the ping" },
        );
        return Ok(());
    };
    let by_history = evidence_of(tx, prune, &member).unseen_for() > holder.life.silence(tx.now.listened);
    let silence = if by_history { "did not answer a ping".into() } else { wording::silence(tx, &holder) };
    let why = evidence::with_machine(tx, &silence, &holder.life, &holder.machine);
    match spared(tx, prune, &member, tx.word_on(&member)?, tx.last_master_key_change()?.as_ref()) {
        Some(why) => out.left(Some(id), why),
        None if !prune.yes => out.did(Some(id), why),
        None => {
            let why = format!("pruned: {why}");
            tx.check_may_write()?;
            lifecycle::remove(tx, holder, Ending::Pruned, &why)?;
            out.did(Some(id), why);
        }
    }
    Ok(())
}

/// The pending, denied or rejected keys to clear. They need no ping: a minion that still runs shows its key again.
pub fn unseen_files(cx: &Context, prune: &Pruning) -> Result<Vec<SeenFile>> {
    Ok(cx.seen_unaccepted()?.into_iter().filter(|file| is_unseen_file(cx, prune, file)).collect())
}

pub fn clear_files(tx: &Transaction, prune: &Pruning, id: &MinionId, out: &mut Changes) -> Result<()> {
    for file in tx.unaccepted_files(id)?.iter().filter(|file| is_unseen_file(tx, prune, file)) {
        let key = file.key.as_ref().map_or_else(|| "a blank file".into(), |key| tx.short(key));
        let why = format!("{key} {}", evidence::of_file(tx.now, file));
        if !prune.yes {
            out.did(Some(id), why);
            continue;
        }
        tx.check_may_write()?;
        let work =
            if file.folder == Folder::Rejected { Work::reject(false) } else { Work::clear(file.folder) };
        for store in tx.all_stores() {
            let files = tx.seen_in(store, id)?;
            if files.has(file.folder)
                && files.key(file.folder).map(KeyText::id) == file.key.as_ref().map(KeyText::id)
            {
                tx.owe_to(store, id, work)?;
            }
        }
        file.key.iter().try_for_each(|key| tx.archive(id, key).map(drop))?;
        tx.log(Event::Archived, Some(id), file.key.as_ref(), format!("pruned: {why}"))?;
        out.did(Some(id), format!("pruned: {why}"));
    }
    Ok(())
}

fn is_unseen_file(cx: &Context, prune: &Pruning, file: &SeenFile) -> bool {
    prune.covers(&file.minion)
        && prune.request.folders.contains(&file.folder)
        && Evidence::of_file(file, prune.request.history, cx.now).unseen_for() >= prune.request.unseen_for.0
}

fn evidence_of(cx: &Context, prune: &Pruning, member: &Member) -> Evidence {
    Evidence::of_holder(&member.record.life, &member.machine, cx.has_history(prune.request.history), cx.now)
}

fn is_unseen(cx: &Context, prune: &Pruning, id: &MinionId, member: &Member) -> bool {
    // The globs come last, since they can cost the most.
    prune.request.pool.as_ref().is_none_or(|pool| *pool == member.pool)
        && evidence_of(cx, prune, member).unseen_for() >= prune.request.unseen_for.0
        && prune.covers(id)
}

/// Whether it has been unseen for long enough only if the time since the master's key changed is counted.
fn is_excused(cx: &Context, prune: &Pruning, member: &Member, change: &MasterKeyChange) -> bool {
    let unseen_before =
        evidence_of(cx, prune, member).unseen_for().checked_sub(cx.now.age_of(change.noticed_at));
    member.record.may_be_locked_out(change.seq)
        && unseen_before.is_none_or(|unseen| unseen < prune.request.unseen_for.0)
}

fn spared(
    cx: &Context,
    prune: &Pruning,
    member: &Member,
    word: Option<Word>,
    key_change: Option<&MasterKeyChange>,
) -> Option<&'static str> {
    if key_change.is_some_and(|change| is_excused(cx, prune, member, change)) {
        return Some("it may be silent only because the master's key has changed");
    }
    silence::spared_from_prune(&member.record, word, cx.listening()).map(|why| match why {
        Spared::Protected => "it is protected",
        Spared::Heartbeats => "its agent heartbeats",
        Spared::Stopped => "its platform says that it is only stopped",
        Spared::ServerJustStarted => "its agent has not had time to find this server",
    })
}

fn check_nothing_vanished(cx: &Context) -> Result<()> {
    if cx.findings().vanished.is_empty() {
        return Ok(());
    }
    let cause = "many keys have vanished from the master, so nothing is pruned";
    Err(Kind::Failed.because("keys-vanished", cause).next("Deal with that first: saltward status"))
}
