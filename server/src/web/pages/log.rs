//! The log, the newest first.

use askama::Template;
use axum::response::Response;
use saltward_base::Result;
use saltward_base::text::name_of;

use crate::api::ReadLog;
use crate::model::Event;
use crate::views::log;
use crate::web::fields::Fields;
use crate::web::frame::{Frame, render};
use crate::web::parts::{Choice, LogLine, Pager};
use crate::web::visit::Visit;

const ROWS: usize = 50;
const FILTERS: [&str; 3] = ["id", "event", "actor"];

/// Those that people look for. A link can name any other.
const EVENTS: [Event; 24] = {
    use Event::*;
    [
        Accepted,
        Archived,
        Banned,
        Cloned,
        Declined,
        Denied,
        Held,
        MinionDown,
        Moved,
        Noticed,
        Overwritten,
        Paused,
        Protected,
        Refused,
        Replaced,
        Reported,
        Restored,
        Resumed,
        Retired,
        Revoked,
        Rotated,
        TokenCreated,
        TokenRevoked,
        TpmBound,
    ]
};

#[derive(Template)]
#[template(path = "log.html")]
struct Log {
    frame: Frame,
    fields: Fields,
    events: Vec<Choice>,
    is_filtered: bool,
    log: Vec<LogLine>,
    pager: Pager,
}

pub async fn show(visit: Visit) -> Result<Response> {
    let fields = visit.fields.clone();
    let (event, before) = (fields.chosen("event")?, fields.typed("before")?);
    let id = (!fields.text("id").is_empty()).then(|| fields.required("id")).transpose()?;
    let (actor, limit) = (fields.typed("actor")?, Some(ROWS as u64 + 1));
    let filter = ReadLog { id, event, actor, before, limit, newest_first: true, ..ReadLog::default() };
    let mut entries = visit.view(|cx| log::page(cx, filter)).await?;
    let has_more = !entries.split_off(ROWS.min(entries.len())).is_empty();
    let page = |before: &str| fields.link("/log", &FILTERS, &[("before", before)]);
    let older = entries.last().filter(|_| has_more).map(|last| page(&last.seq.to_string()));
    let events = EVENTS.iter().chain(event.iter().filter(|it| !EVENTS.contains(it))).map(name_of);
    render(Log {
        frame: visit.frame("/log"),
        events: Choice::among(events, fields.text("event")),
        is_filtered: FILTERS.iter().any(|name| !fields.text(name).is_empty()),
        log: entries.iter().map(LogLine::from).collect(),
        pager: Pager { summary: String::new(), previous: before.map(|_| page("")), next: older },
        fields,
    })
}
