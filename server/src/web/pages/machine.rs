//! One id: its machine, its keys, its history, and what can be done about it.

use askama::Template;
use axum::response::Response;
use saltward_base::Result;
use saltward_proto::MinionId;

use super::approvals::Contest;
use super::orders::{Back, Verb};
use crate::api::{KeyDetail, ReadLog, State};
use crate::model::Rule;
use crate::policy::access;
use crate::registry::Context;
use crate::views::{approvals, log, show};
use crate::web::fields::link;
use crate::web::frame::{Frame, render};
use crate::web::parts::{Key, Link, LogLine, Trouble};
use crate::web::shown::digest_of_bars;
use crate::web::visit::Visit;

const LOG_LINES: u64 = 15;

/// The keys that wait are shown for themselves, with buttons instead of commands.
const OF_WAITING_KEYS: [&str; 2] = ["held", "pending"];

#[derive(Template)]
#[template(path = "machine.html")]
struct Machine {
    frame: Frame,
    name: String,
    /// The holder's first. One that is out has the button that undoes that.
    keys: Vec<(Key, Option<Link>)>,
    problems: Vec<Trouble>,
    contest: Option<Contest>,
    actions: Vec<Link>,
    removals: Vec<Link>,
    /// The target of the form that moves it, if it has a key.
    move_to: Option<String>,
    new_grant: String,
    log: Vec<LogLine>,
    whole_log: String,
}

pub async fn show(visit: Visit) -> Result<Response> {
    let id: MinionId = visit.fields.required("id")?;
    access::check_id(&visit.caller.access, &id)?;
    let own = id.clone();
    let read = move |cx: &Context| {
        let waiting = approvals::waiting_for(cx, &own)?.map(|it| approvals::approval(cx, &it)).transpose()?;
        let filter = ReadLog {
            id: Some(own.clone()),
            newest_first: true,
            limit: Some(LOG_LINES),
            ..ReadLog::default()
        };
        Ok((show::explain(cx, &own)?, waiting, cx.rules(&own)?, log::page(cx, filter)?))
    };
    let (explanation, waiting, rules, log) = visit.view(read).await?;
    let accepted = explanation.keys.first().map(Key::from).filter(|key| key.is_accepted);
    let bars = digest_of_bars(&rules);
    let order = |verb: Verb, fingerprint: &str| {
        let shown = match verb {
            Verb::Unban => ("bars", bars.as_str()),
            _ => ("holder", accepted.as_ref().map_or("", |key| &key.fingerprint)),
        };
        verb.link(&id, fingerprint, Back::Machine, &[shown])
    };
    let button =
        |verb: Verb, fingerprint: &str| Link { text: verb.label().into(), href: order(verb, fingerprint) };
    let with_undo = |mut key: Key, state| {
        if key.is_accepted {
            key.tpm = explanation.tpm.map(|tpm| tpm.to_string()).unwrap_or_default();
        }
        let is_gone =
            state == State::Retired || key.flags.iter().any(|it| it == "vanished" || it == "overwritten");
        let undo = if state == State::Declined {
            Some(Link { text: "Lift the decline".into(), href: order(Verb::Unban, &key.fingerprint) })
        } else {
            is_gone.then(|| button(Verb::Restore, &key.fingerprint))
        };
        (key, undo)
    };
    let newcomers =
        Vec::from_iter(waiting.iter().flat_map(|it| &it.newcomers).map(|it| &it.key.row.fingerprint));
    let is_waiting =
        |key: &&KeyDetail| key.row.accepted_at.is_none() && newcomers.contains(&&key.row.fingerprint);
    let keys: Vec<_> = explanation
        .keys
        .iter()
        .filter(|key| !is_waiting(key))
        .map(|key| with_undo(key.into(), key.row.state))
        .collect();
    let holder = accepted.as_ref();
    let has_agent = holder.is_some_and(|holder| holder.state != "unmanaged");
    let offered =
        |verbs: &[(Verb, bool)]| Vec::from_iter(verbs.iter().filter(|it| it.1).map(|it| button(it.0, "")));
    let is_protected = rules.contains(&Rule::Protect);
    let mut removals = Vec::from_iter(holder.map(|holder| button(Verb::Retire, &holder.fingerprint)));
    removals.extend(offered(&[(Verb::Ban, !rules.contains(&Rule::BanId))]));
    let problems = explanation
        .problems
        .iter()
        .filter(|it| waiting.is_none() || !OF_WAITING_KEYS.contains(&it.code.as_str()));
    render(Machine {
        frame: visit.frame("/machines"),
        name: id.to_string(),
        problems: problems.map(|it| Trouble { ids: Vec::new(), ..it.into() }).collect(),
        contest: waiting.map(|it| Contest::new(it, Back::Machine, "")),
        actions: offered(&[
            (Verb::Protect, holder.is_some() && !is_protected),
            (Verb::Unprotect, is_protected),
            (Verb::Rotate, has_agent),
            (Verb::Unban, rules.iter().any(|rule| *rule != Rule::Protect)),
        ]),
        removals,
        move_to: holder.map(|_| order(Verb::Move, "")),
        new_grant: link(
            "/tokens",
            &[("for", id.as_str()), ("pool", keys.first().map_or("", |(key, _)| &key.pool))],
        ),
        log: log.iter().map(|entry| LogLine { id: None, ..entry.into() }).collect(),
        whole_log: link("/log", &[("id", id.as_str())]),
        keys,
    })
}
