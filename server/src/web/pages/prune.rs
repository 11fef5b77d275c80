//! Pruning: a preview, then no more than that showed, and a way back.

use askama::Template;
use axum::response::Response;
use saltward_base::span::Span;
use saltward_base::text::count;
use saltward_base::{Result, lock};

use crate::api::{self, Instruction, Loss, Manner};
use crate::web::fields::{Fields, link};
use crate::web::frame::{Frame, Report, Review, render};
use crate::web::parts::Link;
use crate::web::shown::ShownPrune;
use crate::web::visit::{Confirmed, Undo, Visit};

const FILTERS: [&str; 5] = ["unseen-for", "history", "match", "exclude", "pool"];

/// How far back an undo looks. Which keys it brings back is settled by their place in the log.
const UNDO_WITHIN: Span = Span::seconds(365 * 86_400);

#[derive(Template)]
#[template(path = "prune.html")]
struct Prune {
    frame: Frame,
    fields: Fields,
    undo: Option<Link>,
}

pub async fn show(visit: Visit) -> Result<Response> {
    let undo = lock(&visit.session.last_prune).clone().map(|Undo { entries, keys }| Link {
        text: count(keys, "key"),
        href: link("/prune/undo", &[("from", &entries.start.to_string()), ("to", &entries.end.to_string())]),
    });
    render(Prune { frame: visit.frame("/prune"), undo, fields: visit.fields })
}

pub async fn carry_out(visit: Visit) -> Result<Response> {
    let fields = &visit.fields;
    let request = api::Prune {
        unseen_for: fields.required("unseen-for")?,
        glob: fields.typed("match")?,
        exclude: fields.typed("exclude")?.into_iter().collect(),
        pool: fields.typed("pool")?,
        history: !fields.text("history").is_empty(),
        folders: Vec::new(),
    };
    let Some(preview) = fields.typed::<String>("confirm")? else {
        return review(&visit, request, None).await;
    };
    // The server would leave a changed key alone and prune the others. But one that is back casts doubt on them all.
    let change = match visit.site.shown_prunes.take(&visit.caller, &preview) {
        Some(shown) => visit.view(move |cx| Ok(shown.first_change(cx))).await?,
        None => Some("That preview has been used, or was not your latest.".into()),
    };
    if change.is_some() {
        return review(&visit, request, change).await;
    }
    let next_entry = || visit.view(|cx| Ok(cx.last_seq()? + 1));
    let start = next_entry().await?;
    let changes = match visit.confirm(request.clone(), preview).await? {
        Confirmed::Done(changes) => changes,
        Confirmed::Overtaken(cause) => return review(&visit, request, Some(cause)).await,
    };
    let keys = changes.changed.len();
    if keys > 0 {
        let entries = start..next_entry().await?;
        *lock(&visit.session.last_prune) = Some(Undo { entries, keys });
    }
    Ok(visit.done(Report::of(&changes), &fields.link("/prune", &FILTERS, &[])))
}

async fn review(visit: &Visit, request: api::Prune, overtaken: Option<String>) -> Result<Response> {
    let fields = &visit.fields;
    let changes = visit.preview(request).await?;
    let name = changes.preview.clone().unwrap_or_default();
    let action = fields.link("/prune", &FILTERS, &[("confirm", &name)]);
    let ids = changes.changed.iter().filter_map(|note| note.id.clone()).collect();
    let shown = visit.view(move |cx| Ok(ShownPrune::new(cx, name, ids))).await?;
    visit.site.shown_prunes.keep(&visit.caller, shown);

    let keys = changes.changed.len();
    render(Review {
        frame: visit.frame("/prune"),
        title: if keys == 0 { "Nothing to prune".into() } else { format!("Prune {}?", count(keys, "key")) },
        lead: "Nothing has changed yet. A prune pings these keys again, and takes no other. You can undo it.",
        overtaken,
        action: (keys > 0).then_some(action),
        report: Report::of(&changes),
        button: format!("Prune {}", count(keys, "key")),
        reason: fields.text("reason").into(),
        back: fields.link("/prune", &FILTERS, &[]),
    })
}

/// It fills only ids that are still free, so it has nothing to ask.
pub async fn undo(visit: Visit) -> Result<Response> {
    let entries = Some(visit.fields.required("from")?..visit.fields.required("to")?);
    let request =
        api::Restore { since: Some(UNDO_WITHIN), only: Some(Loss::Pruned), entries, ..Default::default() };
    let changes = visit.ask(Instruction { request, manner: Manner::default() }).await?;
    lock(&visit.session.last_prune).take_if(|_| changes.error.is_none());
    Ok(visit.done(Report::of(&changes), "/prune"))
}
