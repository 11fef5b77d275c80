//! What needs an operator for one id, and the command that fixes it.

use std::collections::BTreeSet;

use saltward_base::{Result, text};
use saltward_proto::MinionId;
use saltward_salt::{Folder, Form, KeyText, PlainKey};

use super::{evidence, masters, wording};
use crate::api::Problem;
use crate::model::{File, Incarnation};
use crate::policy::enrolment::Bar;
use crate::policy::sharing::{self, Machine};
use crate::registry::Context;

/// A whole fleet may share the key of its image, and a few of them show that they are no proxies.
const MOST_GRAINS_READ: usize = 100;

pub(super) fn of(cx: &Context, id: &MinionId) -> Result<Vec<Problem>> {
    let fault =
        cx.findings().faults.get(id).map(|fault| Problem::from_failure("key-file", [id.clone()], fault));
    let mut problems: Vec<_> = fault.into_iter().chain(masters::disagreement(cx, id)?).collect();
    let mut add =
        |code, message: String, fix: String| problems.push(Problem::new(code, [id.clone()], message, fix));
    let either = |key: &KeyText| {
        let decline = cx.command_for("decline", id, key);
        if key.is_plain() {
            format!("{}, or: {decline}", cx.command_for("approve", id, key))
        } else {
            decline
        }
    };

    let holds = cx.holds(id)?;
    for hold in holds.iter().filter(|hold| !hold.waiting) {
        add("held", format!("{} is held: {}", cx.short(&hold.key), hold.reason), either(&hold.key));
    }
    // A key that has vanished shadows and denies nothing.
    let holder = cx.holder(id)?.filter(|_| cx.findings().file(id) != File::Vanished);
    let Some(holder) = holder else { return Ok(problems) };
    let files = cx.seen(id)?;
    if let Some(key) = files.key(Folder::Denied)
        && holds.iter().all(|hold| hold.key.id() != key.id())
        && key.id() != holder.key.id_when_shown()
        && !is_decided(cx, id, key)?
    {
        let file = cx.unaccepted_files(id)?.into_iter().find(|file| file.key.as_ref() == Some(key));
        let when =
            file.and_then(|file| file.written_at).map(|time| format!(", {}", evidence::ago(cx.now, time)));
        let (own, denied) = (cx.short(&holder.key), cx.short(key));
        let why = format!("Salt accepts {own}, and denied its key, {denied}{}", when.unwrap_or_default());
        add("locked-out", format!("a machine that calls itself {id} is locked out: {why}"), either(key));
    }
    if let Some(key) = denied_form_of(cx, &holder)? {
        let why = "it sends its accepted key in another form, and Salt compares text";
        add("locked-out", format!("{id} is locked out: {why}"), cx.command_for("approve", id, &key));
    }
    if holder.key.form() == Form::Ambiguous {
        add(
            "ambiguous-key",
            wording::ambiguous_key(id),
            wording::after_ambiguous_key(&cx.command_for("retire", id, &holder.key)),
        );
    } else if files.key(Folder::Accepted).is_some_and(|key| key.has_key() && !key.is_loadable()) {
        let message = format!("the accepted key of {id} has a blank line in it, so Salt cannot load it");
        add("locked-out", message, format!("On {id}, run: saltward-agent enroll"));
    }
    if let Some(fault) = cx.roster.get(id).and_then(|member| member.recent.fault) {
        let message = format!("the agent of {id} says that its minion cannot sign in here: {fault}");
        add("cannot-sign-in", message, format!("On {id}, run: saltward-agent status"));
    }
    if let Some(fault) = cx.roster.get(id).and_then(|member| member.recent.restart_fault) {
        let message =
            format!("the minion {id} needs a restart in order to sign in, and its agent says: {fault}");
        add(
            "restart-failed",
            message,
            format!("On {id}, check restart-minion in agent.toml, and restart the agent"),
        );
    }
    if files.has(Folder::Pending) {
        let message =
            format!("{id} has a pending key beside its accepted one, which locks it out on Salt 3008");
        add("pending-shadows-accepted", message, cx.key_store.command_to_remove(Folder::Pending, id));
    }
    if holder.life.is_clone(cx.now.listened) {
        let fix = "On the copy, run: saltward-agent seal, and enrol it under an id of its own";
        add("clone", format!("two machines run as {id} with one key, and both run its jobs"), fix.into());
    }
    if let Some((message, fix)) = overwrite_of(cx, &holder)? {
        add("overwritten", message, fix);
    }
    Ok(problems)
}

/// The holder's own key in a form that Salt has denied. Where there is an agent, its word on the form counts.
pub fn denied_form_of(cx: &Context, holder: &Incarnation) -> Result<Option<PlainKey>> {
    let files = cx.seen(&holder.minion)?;
    let own = |folder| files.key(folder).filter(|key| key.id() == holder.key.id());
    let Some((denied, accepted)) = own(Folder::Denied).zip(own(Folder::Accepted)) else { return Ok(None) };
    let has_agent = holder.managed && holder.life.is_beating(cx.now.listened);
    if has_agent || accepted.reads_the_same(denied) {
        return Ok(None);
    }
    Ok(PlainKey::of(denied))
}

/// What the first few of `ids` are.
pub fn machines_behind<'a>(cx: &Context, ids: impl IntoIterator<Item = &'a MinionId>) -> Vec<Machine> {
    let machine = |id: MinionId| {
        let has_agent = cx.roster.get(&id).is_some_and(|member| member.record.managed);
        let grains = (!has_agent).then(|| cx.in_cache_folder(move |salt| saltward_salt::is_proxy(salt, &id)));
        Machine::of(has_agent, grains.and_then(Result::ok).flatten())
    };
    ids.into_iter().take(MOST_GRAINS_READ).cloned().map(machine).collect()
}

pub(super) fn shared_key(cx: &Context, ids: BTreeSet<MinionId>) -> Option<Problem> {
    let (own, hidden): (BTreeSet<_>, BTreeSet<_>) = ids.iter().cloned().partition(|id| cx.may_see(id));
    let machines = machines_behind(cx, own.first().map(|_| &ids)?);
    let others = if hidden.is_empty() { "" } else { " and some other id" };
    let message =
        format!("{}{others} have one key, so each can sign in as any of them", text::first_few(&own));
    let unless = if machines.contains(&Machine::Minion) {
        ". Minions of one host first need a pki_dir each, with a copy of the key"
    } else {
        ". Leave the proxies of one host as they are"
    };
    let fix = format!("On all but one, run: saltward-agent seal, and enrol it again with a grant{unless}");
    (!sharing::are_proxies(&machines)).then(|| Problem::new("shared-key", own, message, fix))
}

/// Whether a key's denial is no news: it is the holder's, was once, or an operator has barred it.
fn is_decided(cx: &Context, id: &MinionId, key: &KeyText) -> Result<bool> {
    Ok(cx.incarnation(id, key.id())?.is_some()
        || cx.bar(id, key.id())?.is_some_and(|bar| bar != Bar::Rejected))
}

fn overwrite_of(cx: &Context, holder: &Incarnation) -> Result<Option<(String, String)>> {
    let (id, key, own) = (&holder.minion, &holder.key, cx.short(&holder.key));
    if let Some(other) = cx.findings().overwritten.get(id) {
        let other = other.as_ref().map_or_else(|| "a blank file".into(), |other| cx.short(other));
        let message =
            format!("{id} is alive with the key {own}, but something wrote {other} over the master's copy");
        return Ok(Some((message, cx.command_for("restore", id, key))));
    }
    let before = if holder.unexplained { cx.history(id, 2)?.into_iter().nth(1) } else { None };
    let before = before.filter(|before| before.key.form() != Form::Ambiguous);
    let Some(old) = before.map(|before| cx.short(&before.key)) else { return Ok(None) };
    let message =
        format!("while saltward was down, {own} was written over {old}, the key of the live minion {id}");
    let undo = id.command("restore", &format!("--fingerprint {old} --replace"));
    Ok(Some((message, format!("{undo}, or if that was meant: {}", cx.command_for("approve", id, key)))))
}

pub(super) fn silent_agents(ids: BTreeSet<MinionId>) -> Problem {
    let some = text::first_few(&ids);
    let message = format!("the agent is silent on {some}, but the minion answers Salt, so the key stays");
    Problem::new("agent-silent", ids, message, "There, run: systemctl restart saltward-agent")
}

pub(super) fn minions_down(ids: BTreeSet<MinionId>) -> Problem {
    let some = text::first_few(&ids);
    let message = format!(
        "the agent heartbeats on {some}, but salt-minion has stopped or is overdue for a restart, and answers no ping"
    );
    Problem::new("minion-down", ids, message, "There, read its log, and run: systemctl restart salt-minion")
}
