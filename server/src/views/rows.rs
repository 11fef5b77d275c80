//! One row for each kind of key.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{BanFile, Folder, Form, KeyText};

use super::{evidence, key_rotations, origin};
use crate::api::{Flag, KeyRow, State};
use crate::model::{File, Hold, Incarnation, Liveness, MachineRecord, Origin, Rule, SeenFile, Seq};
use crate::policy::history;
use crate::policy::inventories::{Inventories, Word};
use crate::registry::Context;
use crate::roster::Member;

/// What a holder's flags need beyond the roster.
#[derive(Clone, Copy)]
pub struct Standing<'a> {
    pub inventories: &'a Inventories,
    pub file: File,
    pub shares_key: bool,
    pub owes_new_key: bool,
    /// The last change of the master's key.
    pub key_change: Seq,
}

pub fn state_of(cx: &Context, member: &Member) -> State {
    match &member.record {
        record if !record.managed => State::Unmanaged,
        record if record.life.is_beating(cx.now.listened) => State::Alive,
        _ => State::Silent,
    }
}

pub fn holder(cx: &Context, id: &MinionId, member: &Member, standing: Standing) -> KeyRow {
    let (life, now, word) = (&member.record.life, cx.now.listened, member.word_in(standing.inventories));
    let flags = [
        (Flag::Clone, life.is_clone(now)),
        (Flag::SharedKey, standing.shares_key),
        (Flag::Overwritten, member.unexplained || matches!(standing.file, File::Overwritten(_))),
        (Flag::Protected, member.record.protected),
        (Flag::AgentSilent, member.record.answers_without_its_agent(standing.key_change, now)),
        (Flag::MinionDown, life.is_minion_down(now)),
        (Flag::RotationOwed, standing.owes_new_key),
        (Flag::Vanished, standing.file == File::Vanished),
        (Flag::ShutDown, life.has_shut_down()),
        (Flag::Stopped, word == Some(Word::Stopped)),
        (Flag::Gone, matches!(word, Some(Word::Gone { .. }))),
        (Flag::Malformed, member.form != Form::Plain),
    ];
    let flags = flags.into_iter().filter(|(_, applies)| *applies).map(|(flag, _)| flag).collect();
    let (fingerprint, pool) = (Some(member.fingerprint.clone()), Some(member.pool.clone()));
    let row = KeyRow { fingerprint, pool, flags, ..bare(cx, id, state_of(cx, member), None) };
    with_origin(with_machine(cx, row, life, &member.machine), &member.origin, standing.inventories)
}

/// The same, for a view of few ids.
pub fn one_holder(cx: &Context, id: &MinionId, member: &Member) -> Result<KeyRow> {
    let standing = Standing {
        inventories: &cx.inventories_in(&member.origin.sightings)?,
        file: cx.findings().file(id),
        key_change: cx.last_master_key_change_seq()?,
        shares_key: cx.is_shared_key(id, member.key)?,
        owes_new_key: cx.key_rotation(id)?.is_some_and(|it| key_rotations::stage(cx, &it).is_owed()),
    };
    Ok(holder(cx, id, member, standing))
}

pub fn past(cx: &Context, old: &Incarnation, state: State) -> Result<KeyRow> {
    let row = KeyRow { pool: Some(old.pool.clone()), ..bare(cx, &old.minion, state, Some(&old.key)) };
    let row = with_machine(cx, row, &old.life, &old.machine);
    // The time of its file may never have been read.
    let is_read = old.machine.was_found || old.machine.traced_at.is_some();
    let row = KeyRow { last_seen_in_salt: row.last_seen_in_salt.filter(|_| is_read), ..row };
    Ok(with_origin(row, &old.origin, &cx.inventories_in(&old.origin.sightings)?))
}

fn with_origin(row: KeyRow, own: &Origin, inventories: &Inventories) -> KeyRow {
    KeyRow {
        joined: Some(origin::joined(own)),
        platform: origin::platform(inventories, &own.sightings),
        ..row
    }
}

fn with_machine(cx: &Context, row: KeyRow, life: &Liveness, machine: &MachineRecord) -> KeyRow {
    KeyRow {
        last_seen: life.last_seen,
        accepted_at: Some(machine.accepted_at),
        last_seen_in_salt: cx.has_history(true).then(|| history::last_trace(machine)),
        machine: evidence::facts(life, machine),
        ..row
    }
}

pub fn hold(cx: &Context, hold: &Hold) -> Result<KeyRow> {
    let mut row = bare(cx, &hold.minion, State::Held, Some(&hold.key));
    row.pool = cx.token(hold.token.as_deref())?.map(|token| token.pool);
    if let Some(proof) = hold.shown.proof.clone() {
        row.pool = row.pool.or(Some(proof.pool));
        row.joined = Some(origin::joined(&Origin { proof: Some(proof.attested), ..Origin::default() }));
    }
    row.tpm = hold.shown.tpm;
    row.flags.extend(hold.waiting.then_some(Flag::Waiting));
    row.asked_at = Some(hold.asked_at);
    row.machine.addresses.extend(hold.address());
    Ok(row)
}

pub fn file(cx: &Context, file: &SeenFile) -> KeyRow {
    let key = file.key.as_ref().filter(|key| BanFile::of(key).is_none());
    let row = bare(cx, &file.minion, State::of(file.folder), key);
    KeyRow { last_seen: file.last_seen, asked_at: file.written_at, last_seen_in_salt: file.written_at, ..row }
}

/// A declined key has this one row, even if its minion goes on asking and so has a file too.
pub fn declined(cx: &Context, id: &MinionId, key: KeyId) -> Result<KeyRow> {
    let is_its_file =
        |file: &SeenFile| file.folder != Folder::Rejected && file.key.as_ref().map(KeyText::id) == Some(key);
    Ok(match cx.unaccepted_files(id)?.into_iter().find(is_its_file) {
        Some(asking) => KeyRow { state: State::Declined, ..file(cx, &asking) },
        None => bare(cx, id, State::Declined, cx.kept_key(id, key)?.as_ref()),
    })
}

/// Holds, bans and declined keys.
pub fn holds_and_bans(cx: &Context) -> Result<Vec<KeyRow>> {
    let holds = cx.all_holds()?.into_iter().filter(|it| cx.may_see(&it.minion));
    let mut rows = holds.map(|it| hold(cx, &it)).collect::<Result<Vec<_>>>()?;
    for rules in cx.bars()?.chunk_by(|a, b| a.0 == b.0).filter(|rules| cx.may_see(&rules[0].0)) {
        let (id, before) = (&rules[0].0, rows.len());
        for (_, rule) in rules {
            let Rule::BanKey(key) = *rule else { continue };
            rows.push(match cx.incarnation(id, key)? {
                Some(old) => past(cx, &old, State::Banned)?,
                None => bare(cx, id, State::Banned, cx.kept_key(id, key)?.as_ref()),
            });
        }
        if rows.len() == before && rules.iter().any(|(_, rule)| *rule == Rule::BanId) {
            rows.push(bare(cx, id, State::Banned, None));
        }
        for (_, rule) in rules {
            if let Rule::Decline(key) = *rule {
                rows.push(declined(cx, id, key)?);
            }
        }
    }
    Ok(rows)
}

fn bare(cx: &Context, id: &MinionId, state: State, key: Option<&KeyText>) -> KeyRow {
    let (id, fingerprint) = (id.clone(), key.map(|key| cx.fingerprint(key)));
    let ([last_seen, accepted_at, asked_at, last_seen_in_salt], pool, machine) = Default::default();
    let flags = if key.is_none_or(KeyText::is_plain) { Vec::new() } else { vec![Flag::Malformed] };
    let (joined, platform, tpm) = Default::default();
    KeyRow {
        id,
        state,
        fingerprint,
        pool,
        last_seen,
        flags,
        accepted_at,
        asked_at,
        last_seen_in_salt,
        machine,
        joined,
        platform,
        tpm,
    }
}
