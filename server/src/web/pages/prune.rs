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
use crate::web::visit::{Undo, Visit};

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
    let confirm = fields.typed("confirm")?;
    let manner =
        Manner { preview: confirm.is_none(), confirm, reason: fields.typed("reason")?, ..Manner::default() };
    let next_entry = || visit.view(|cx| Ok(cx.last_seq()? + 1));
    let start = next_entry().await?;
    let changes = visit.ask(Instruction { request, manner }).await?;
    let (keys, report) = (changes.changed.len(), Report::of(&changes));
    if let Some(name) = &changes.preview {
        return render(Review {
            frame: visit.frame("/prune"),
            title: if keys == 0 {
                "Nothing to prune".into()
            } else {
                format!("Prune {}?", count(keys, "key"))
            },
            lead: "Nothing has changed yet. A prune pings these keys again, and takes no other. You can undo it.",
            action: (keys > 0).then(|| fields.link("/prune", &FILTERS, &[("confirm", name)])),
            report,
            button: format!("Prune {}", count(keys, "key")),
            reason: String::new(),
            back: fields.link("/prune", &FILTERS, &[]),
        });
    }
    if keys > 0 {
        let entries = start..next_entry().await?;
        *lock(&visit.session.last_prune) = Some(Undo { entries, keys });
    }
    Ok(visit.done(report, &fields.link("/prune", &FILTERS, &[])))
}

pub async fn undo(visit: Visit) -> Result<Response> {
    let entries = Some(visit.fields.required("from")?..visit.fields.required("to")?);
    let request =
        api::Restore { since: Some(UNDO_WITHIN), only: Some(Loss::Pruned), entries, ..Default::default() };
    let changes = visit.ask(Instruction { request, manner: Manner::default() }).await?;
    lock(&visit.session.last_prune).take_if(|_| changes.error.is_none());
    Ok(visit.done(Report::of(&changes), "/prune"))
}
