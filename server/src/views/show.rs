//! Everything about one id: what is so, why, and what fixes it.

use saltward_base::span::roughly;
use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::Folder::{Accepted, Denied, Pending, Rejected};
use saltward_salt::{BanFile, KeyText};

use super::{evidence, key_rotations, master_key, problems, rows, wording};
use crate::api::{Explanation, KeyDetail, Problem, State};
use crate::model::{File, Incarnation, Rule};
use crate::policy::enrolment::Bar;
use crate::registry::Context;

/// As much of the past as fits one screen.
const LOG_LINES: usize = 5;
const PAST_KEYS: usize = 2;
const DECLINED_KEYS: usize = 20;

pub fn explain(cx: &Context, id: &MinionId) -> Result<Explanation> {
    let mut log = cx.recent_log(id, LOG_LINES as u64 + 1)?;
    let has_more_log = log.len() > LOG_LINES;
    log.truncate(LOG_LINES);
    let log: Vec<_> = log.into_iter().rev().map(|entry| super::log::censored(cx, entry)).collect();
    let consul_tokens =
        cx.latest_incarnation(id)?.map_or(Ok(Vec::new()), |latest| cx.consul_claims(&latest.id))?;
    let keys: Vec<_> = key_details(cx, id)?.into_iter().map(|(key, _)| key).collect();
    let problems = all_problems(cx, id)?;
    if keys.is_empty() && problems.is_empty() && log.is_empty() {
        let twin = cx.case_twins(id)?.into_iter().find(|twin| cx.may_see(twin));
        let twin = twin.map(|twin| format!("Letter case counts: there is {twin}."));
        let next = twin.unwrap_or_else(|| "See what there is with: saltward list".into());
        return Err(Kind::Failed
            .because("not-found", format!("neither Salt nor saltward knows the id {id}"))
            .next(next));
    }
    let (tpm, id, no_history) = (cx.tpm(id)?.map(|it| it.tpm), id.clone(), evidence::no_history(&cx.salt));
    Ok(Explanation {
        id,
        keys,
        problems,
        tpm,
        consul_tokens,
        log,
        has_more_log,
        no_history,
        master_version: None,
    })
}

pub(super) fn key_details(cx: &Context, id: &MinionId) -> Result<Vec<(KeyDetail, Option<KeyId>)>> {
    let (files, mut keys) = (cx.seen(id)?, Vec::new());
    let mut add = |row, key: Option<&KeyText>, detail| {
        let file_fingerprint = key.map(|key| key.file_fingerprint(cx.salt.hash_type));
        keys.push((KeyDetail { row, file_fingerprint, detail }, key.map(KeyText::id)));
    };
    if let Some((holder, member)) = cx.holder(id)?.zip(cx.roster.get(id)) {
        let row = rows::one_holder(cx, id, &member)?;
        let file = files.key(Accepted).filter(|file| file.id() == member.key);
        add(row, Some(file.unwrap_or(&holder.key)), life(cx, &holder));
    }
    let rules = cx.rules(id)?;
    let is_declined = |key: &KeyText| rules.contains(&Rule::Decline(key.id()));
    for file in cx.unaccepted_files(id)? {
        if file.folder != Rejected && file.key.as_ref().is_some_and(is_declined) {
            continue;
        }
        let at = file.written_at.map(|time| format!(" since {time}")).unwrap_or_default();
        let detail = format!("in {}{at}; it {}", file.folder.name(), evidence::of_file(cx.now, &file));
        add(rows::file(cx, &file), file.key.as_ref(), detail);
    }
    for hold in cx.holds(id)? {
        let asker = hold.source.as_ref().map(|source| format!("; asked by {source}")).unwrap_or_default();
        add(rows::hold(cx, &hold)?, Some(&hold.key), hold.reason.clone() + &asker);
    }
    for key in declined_keys(&rules) {
        let detail = "an operator declined it".to_owned();
        add(rows::declined(cx, id, key)?, cx.kept_key(id, key)?.as_ref(), detail);
    }
    let history = cx.history(id, PAST_KEYS as u64 + 1)?;
    for (end, old) in history.iter().filter_map(|old| Some((old.end?, old))).take(PAST_KEYS) {
        let state = if cx.is_banned(id, &old.key)? { State::Banned } else { State::Retired };
        add(rows::past(cx, old, state)?, Some(&old.key), format!("{} at {}", end.how.phrase(), end.at));
    }
    Ok(keys)
}

fn declined_keys(rules: &[Rule]) -> impl Iterator<Item = KeyId> {
    let declined =
        rules.iter().filter_map(|rule| if let Rule::Decline(key) = rule { Some(*key) } else { None });
    declined.take(DECLINED_KEYS)
}

fn life(cx: &Context, Incarnation { minion, life, pool, .. }: &Incarnation) -> String {
    let silence = roughly(life.silence(cx.now.listened));
    let heard = match (evidence::last_heartbeat(cx.now, life), life.last_seen) {
        _ if life.has_shut_down() => {
            format!("it said that it was shutting down, and is unseen for {silence}")
        }
        (Some(beat), Some(_)) if life.beat_at >= Some(life.seen_at) => {
            let is_by_datagram = cx.roster.get(minion).is_some_and(|member| member.recent.is_by_datagram);
            beat + if is_by_datagram { ", by datagram" } else { "" }
        }
        (_, Some(_)) => format!("unseen for {silence}"),
        (_, None) if life.seen_at != cx.listening().since => {
            format!("not seen since saltward noticed it, {silence} ago")
        }
        (_, None) => format!("not seen since saltward started, {silence} ago"),
    };
    format!("accepted, in pool {pool}; {heard}")
}

/// Also what `status` leaves out, because it is in order but keeps this id from signing in.
fn all_problems(cx: &Context, id: &MinionId) -> Result<Vec<Problem>> {
    let mut found = problems::of(cx, id)?;
    found.extend(master_key::problems_of(cx, id)?);
    let mut add =
        |code, message: String, fix: String| found.push(Problem::new(code, [id.clone()], message, fix));
    let (files, holder, is_banned) = (cx.seen(id)?, cx.holder(id)?, cx.rules(id)?.contains(&Rule::BanId));
    let (restore, remove) = (id.command("restore", ""), |folder| cx.key_store.command_to_remove(folder, id));
    let approve = |key| cx.command_for("approve", id, key);
    if is_banned {
        add("banned", format!("{id} is banned"), id.command("unban", ""));
    }
    match files.ban_file() {
        Some(BanFile::OfId) if is_banned => {}
        Some(BanFile::OfKey) => {
            let message =
                format!("a key of {id} is banned, so Salt refuses every key for it until another is let in");
            let admit = id.command("admit", "--public-key FILE");
            let word = text::shell_word(id.as_str());
            add("banned", message, format!("saltward token create --id {word}, or with no agent: {admit}"));
        }
        Some(BanFile::OfId) => {
            let message = format!("{id} was banned, which only its file in minions_rejected still shows");
            add("rejected", message, id.command("unban", ""))
        }
        None if files.has(Rejected) => {
            add("rejected", format!("Salt refuses every key for {id}, which is rejected"), remove(Rejected))
        }
        _ => {}
    }
    if cx.findings().file(id) == File::Vanished {
        add("keys-vanished", format!("the key of {id} vanished with many others"), restore.clone());
    }
    if let Some(key) = files.key(Denied)
        && let Some((past, _)) = cx.past(id, key.id())?
        && !cx.is_banned(id, key)?
    {
        let (short, ended) = (cx.short(key), past.end.how.phrase());
        let fix = format!("Stop that minion, or if it is the right one: {}", approve(key));
        let message = format!("a machine still signs in with {short}, which {ended}, and is denied");
        add("old-key-denied", message, fix);
    }
    match (&holder, files.key(Pending), cx.latest_incarnation(id)?.and_then(|latest| latest.end)) {
        (None, ..) if files.has(Accepted) => add(
            "empty-key",
            format!("the accepted file of {id} is blank, so Salt denies every key"),
            remove(Accepted),
        ),
        (None, Some(key), _) if cx.bar(id, key.id())? == Some(Bar::Declined) => add(
            "declined",
            format!("the key that {id} asks with was declined"),
            cx.command_for("unban", id, key),
        ),
        (None, Some(key), _) if !key.is_plain() => {
            let Failure { message, next, .. } = wording::malformed_key(cx, id, key);
            add("malformed", message, next.unwrap_or_default())
        }
        (None, Some(key), _) if cx.past(id, key.id())?.is_some_and(|(past, _)| past.waits_for_resume()) => {
            let message = format!("{id} is not reinstated, since the registry is a backup");
            add("from-backup", message, format!("saltward resume, or for this one: {}", approve(key)))
        }
        (None, Some(key), _) => {
            add("pending", format!("{id} waits for its key to be accepted"), approve(key))
        }
        (None, None, Some(end)) if !is_banned && files.ban_file().is_none() => {
            add("retired", format!("the last key of {id} {}", end.how.phrase()), restore)
        }
        _ => {}
    }
    let Some(holder) = holder else { return Ok(found) };
    let others = cx.sharing_ids(id, holder.key.id())?;
    if !others.is_empty() {
        found.extend(problems::shared_key(cx, others.into_iter().chain([id.clone()]).collect()));
    }
    let key_change = cx.last_master_key_change_seq()?;
    if cx.roster.get(id).is_some_and(|it| it.record.answers_without_its_agent(key_change, cx.now.listened)) {
        found.push(problems::silent_agents([id.clone()].into()));
    }
    found.extend(
        holder.life.is_minion_down(cx.now.listened).then(|| problems::minions_down([id.clone()].into())),
    );
    found.extend(key_rotations::problems(cx, cx.key_rotation(id)?.into_iter().collect()));
    Ok(found)
}
