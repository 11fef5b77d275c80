//! What a machine is and when it was last in use, in words.

use std::net::IpAddr;

use jiff::Timestamp;
use saltward_base::span::roughly;
use saltward_base::{Result, text};
use saltward_proto::MinionId;
use saltward_salt::{Folder, Grains, KeyText, MasterConfig};

use crate::model::{Liveness, MachineRecord, Now, SeenFile};
use crate::registry::Context;

/// How many addresses a sentence names.
const MOST_ADDRESSES: usize = 3;

/// The grains, with the address at which the agent was heard.
pub fn facts(life: &Liveness, machine: &MachineRecord) -> Grains {
    let mut facts = machine.grains.as_deref().cloned().unwrap_or_default();
    if let Some(address) = life.address {
        facts.addresses.retain(|other| *other != address);
        facts.addresses.insert(0, address);
    }
    facts
}

/// Empty if nothing is known.
pub fn describe(facts: &Grains) -> String {
    let texts = [&facts.os, &facts.host_name].into_iter().flatten().map(ToString::to_string);
    let version = facts.salt_version.iter().map(|version| format!("Salt {version}"));
    let parts: Vec<_> = texts.chain(version).chain(addresses(&facts.addresses)).collect();
    parts.join(", ")
}

pub fn addresses(all: &[IpAddr]) -> Option<String> {
    let first: Vec<_> = all.iter().take(MOST_ADDRESSES).map(ToString::to_string).collect();
    let more = if all.len() > first.len() { format!(" +{}", all.len() - first.len()) } else { String::new() };
    (!all.is_empty()).then(|| first.join(" ") + &more)
}

/// For a key that is about to go. It follows `first`, which is what saltward has seen for itself.
pub fn with_machine(cx: &Context, first: &str, life: &Liveness, machine: &MachineRecord) -> String {
    let trace = match machine.traced_at {
        _ if life.last_seen.is_some() || !cx.has_history(true) => None,
        Some(time) => Some(format!("last trace in Salt {}", ago(cx.now, time))),
        None => Some(format!("no trace in Salt since it was accepted {}", ago(cx.now, machine.accepted_at))),
    };
    let parts = [Some(first.to_owned()), trace, Some(describe(&facts(life, machine)))];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}

/// Such as "was denied 40 d ago", for a key that is not accepted.
pub fn of_file(now: Now, file: &SeenFile) -> String {
    let since = file.written_at.map(|time| format!(" {}", ago(now, time))).unwrap_or_default();
    let tried = file.last_seen.map(|time| format!(", last tried to sign in {}", ago(now, time)));
    let verb = match file.folder {
        Folder::Pending => "became pending".into(),
        folder => format!("was {}", text::name_of(&folder)),
    };
    format!("{verb}{since}{}", tried.unwrap_or_default())
}

/// How long `key` has wanted `id`, to follow a sentence. Empty if that is not known.
pub fn of_applicant(cx: &Context, id: &MinionId, key: &KeyText) -> Result<String> {
    let file = cx
        .unaccepted_files(id)?
        .into_iter()
        .find(|file| file.key.as_ref().map(KeyText::id) == Some(key.id()));
    Ok(match (file, cx.hold(id, key.id())?) {
        (Some(file), _) => format!("; it {}", of_file(cx.now, &file)),
        (_, Some(hold)) => format!("; it was held {}", ago(cx.now, hold.asked_at)),
        _ => String::new(),
    })
}

pub fn last_seen(cx: &Context, life: &Liveness) -> String {
    life.last_seen
        .map_or_else(|| "never seen by saltward".into(), |time| format!("last seen {}", ago(cx.now, time)))
}

/// By the wall clock where that has it, since listen time leaves out the time in which no server listened.
pub fn last_heartbeat(now: Now, life: &Liveness) -> Option<String> {
    let beat = life.beat_at?;
    let time = life.last_seen.filter(|_| beat >= life.seen_at);
    let age = time.map_or(now.listened - beat, |time| now.age_of(time));
    Some(format!("last heartbeat {} ago", roughly(age)))
}

pub fn ago(now: Now, time: Timestamp) -> String {
    format!("{} ago", roughly(now.age_of(time)))
}

/// By this host's clock, for the past or the future.
pub fn relative(time: Timestamp) -> String {
    let ahead = Timestamp::now().duration_until(time);
    if ahead.is_positive() {
        format!("in {}", roughly(ahead.unsigned_abs()))
    } else {
        format!("{} ago", roughly(ahead.unsigned_abs()))
    }
}

pub fn no_history(salt: &MasterConfig) -> Option<String> {
    salt.cache.lacks_history.map(|why| format!("there is no history: {why}"))
}
