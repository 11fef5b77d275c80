//! The master's key, and the minions that have not followed a change of it or would not.

use std::collections::BTreeMap;

use saltward_base::{Result, text};
use saltward_proto::MinionId;

use crate::api::{MasterKey, MinionGroup, Problem};
use crate::model::{LagCause, MasterKeyHold, Seq};
use crate::policy::master_key::{lag, obstacle};
use crate::registry::Context;
use crate::roster::Member;

const MAX_IDS_IN_GROUP: usize = 1000;

/// Ids by their cause.
pub type Lagging = BTreeMap<LagCause, Vec<MinionId>>;

pub fn report(cx: &Context) -> Result<MasterKey> {
    let change = cx.last_master_key_change()?;
    let seq = change.as_ref().map_or(0, |change| change.seq);
    let in_use = cx.own_master().and_then(|own| own.presence.master_key);
    let own = cx.master_keys()?.into_iter().find(|it| it.master == cx.master && Some(it.key.id()) == in_use);
    let hold = hold(cx)?;

    let mut agents = 0;
    let mut agents_with_key = 0;
    let mut not_signed_in = Lagging::new();
    let mut would_not_follow = Lagging::new();
    cx.roster.each(&cx.access.reach, |id, member| {
        if member.record.managed {
            agents += 1;
            if own.is_some() && !member.record.needs_turn(seq) && !member.faults().cannot_sign_in {
                agents_with_key += 1;
            }
        }
        if let Some(cause) = lag_of(cx, member, seq) {
            not_signed_in.entry(cause).or_default().push(id.clone());
        } else if let Some(cause) = obstacle(&member.record, member.faults(), cx.now.listened) {
            would_not_follow.entry(cause).or_default().push(id.clone());
        }
    });
    Ok(MasterKey {
        fingerprint: own.as_ref().map(|own| cx.fingerprint(&own.key)),
        public_key: own.as_ref().map(|own| own.key.as_str().to_owned()),
        since: own.map(|own| own.since),
        former: change.map(|change| cx.fingerprint(&change.former)),
        hold,
        restarts_per_minute: cx.settings.restarts_per_minute.get(),
        agents,
        agents_with_key,
        not_signed_in: groups(not_signed_in, hold),
        would_not_follow: groups(would_not_follow, hold),
    })
}

pub fn lag_of(cx: &Context, member: &Member, change: Seq) -> Option<LagCause> {
    lag(&member.record, member.faults(), change, cx.now.listened)
}

pub fn hold(cx: &Context) -> Result<Option<MasterKeyHold>> {
    let own = cx.own_master().and_then(|own| own.presence.master_key);
    let others = cx.other_masters().map(|other| cx.last_key_of(other)).collect::<Result<Vec<_>>>()?;
    Ok(if own.is_none() {
        Some(MasterKeyHold::KeyUnknown)
    } else if others.iter().any(|&other| other.is_some() && other != own) {
        Some(MasterKeyHold::MastersDiffer)
    } else if cx.dry_run {
        Some(MasterKeyHold::DryRun)
    } else if cx.halt()?.is_some() {
        Some(MasterKeyHold::Paused)
    } else {
        None
    })
}

fn groups(lagging: Lagging, hold: Option<MasterKeyHold>) -> Vec<MinionGroup> {
    let group = |(cause, mut ids): (LagCause, Vec<MinionId>)| {
        let count = ids.len();
        ids.truncate(MAX_IDS_IN_GROUP);
        MinionGroup { cause, count, ids, message: explain(cause, hold).0.to_owned() }
    };
    lagging.into_iter().map(group).collect()
}

/// One for each cause, since a single one may be behind a whole fleet.
pub(super) fn problems(cx: &Context, lagging: Lagging) -> Result<Vec<Problem>> {
    if lagging.is_empty() {
        return Ok(Vec::new());
    }
    let hold = hold(cx)?;
    let problem = |(cause, ids): (LagCause, Vec<MinionId>)| {
        let (why, fix) = explain(cause, hold);
        let verb = if ids.len() == 1 { "has" } else { "have" };
        let some = text::first_few(&ids);
        let message = format!("{some} {verb} not signed in since the master's key changed: {why}");
        let code = if cause == LagCause::Waiting { "master-key-waiting" } else { "master-key-not-followed" };
        Problem::new(code, ids, message, fix)
    };
    Ok(lagging.into_iter().map(problem).collect())
}

pub(super) fn problems_of(cx: &Context, id: &MinionId) -> Result<Vec<Problem>> {
    let change = cx.last_master_key_change_seq()?;
    let cause = cx.roster.get(id).and_then(|member| lag_of(cx, &member, change));
    problems(cx, cause.map(|cause| (cause, vec![id.clone()])).into_iter().collect())
}

/// Minions answer through a master that has kept the former key, so nothing else would show a change that is half done.
pub(super) fn masters_left_behind(cx: &Context) -> Result<Option<Problem>> {
    if cx.masters().len() < 2 || cx.salt.signing_key_file.is_some() {
        return Ok(None);
    }
    let Some(change) = cx.last_master_key_change()? else { return Ok(None) };
    let behind = cx.masters().iter().filter(|master| master.presence.master_key == Some(change.former.id()));
    let names: Vec<_> = behind.map(|master| &master.name).collect();
    if names.is_empty() {
        return Ok(None);
    }
    let message = format!(
        "a master's key has changed, but the former one is still used by {}, so agents are given neither",
        text::first_few(names)
    );
    let fix = "Give every master the same pair, and restart salt-master there";
    Ok(Some(Problem::new("master-keys-differ", [], message, fix)))
}

/// The cause, and what to do about it.
fn explain(cause: LagCause, hold: Option<MasterKeyHold>) -> (&'static str, &'static str) {
    match cause {
        LagCause::NoAgent => (
            "there is no agent",
            "There, put the key from saltward master key --json into minion_master.pub, and restart salt-minion. \
             If the machine is gone: saltward retire ID",
        ),
        LagCause::MasterFinger => (
            "master_finger pins the key",
            "There, set master_finger to the fingerprint from: saltward master key",
        ),
        LagCause::CannotSignIn => ("the agent reports a fault", "There, run: saltward-agent status"),
        LagCause::CannotRestart => (
            "the agent cannot restart the minion",
            "There, restart salt-minion, and check restart-minion in agent.toml",
        ),
        LagCause::AgentSilent => (
            "the agent is silent, and follows when it returns",
            "Start the machine or its agent. If the machine is gone: saltward retire ID",
        ),
        LagCause::Waiting => explain_wait(hold),
        LagCause::NoAnswer | LagCause::Unknown => (
            "the agent has been given the key, but the minion has answered no ping yet",
            "Wait a few minutes. Then read the minion's log there, and run: systemctl restart salt-minion",
        ),
    }
}

fn explain_wait(hold: Option<MasterKeyHold>) -> (&'static str, &'static str) {
    match hold {
        Some(MasterKeyHold::Paused) => (
            "the agent waits, since saltward is paused",
            "If the change was meant: saltward resume. If not, put the former pair back and restart salt-master",
        ),
        Some(MasterKeyHold::DryRun) => {
            ("the agent waits, since the server runs with --dry-run", "Restart it without that flag")
        }
        Some(MasterKeyHold::KeyUnknown) => (
            "the agent waits, since saltward does not know the master's key",
            "Check that salt-master is running",
        ),
        Some(MasterKeyHold::MastersDiffer) => (
            "the agent waits, since the masters have different keys",
            "Give every master the same pair. With signed keys, check the minion's master_sign.pub",
        ),
        Some(MasterKeyHold::Unknown) | None => {
            ("the agent waits for its turn", "Wait, or raise restarts-per-minute in server.toml")
        }
    }
}
