//! The keys that wait, each beside the key that it would replace.

use askama::Template;
use axum::response::Response;
use saltward_base::Result;

use super::orders::{Back, Verb};
use crate::registry::Context;
use crate::views::approvals::{self, Approval};
use crate::web::frame::{Frame, render};
use crate::web::parts::{Key, Link, Pager};
use crate::web::visit::Visit;

const IDS: usize = 10;

#[derive(Template)]
#[template(path = "approvals.html")]
struct Approvals {
    frame: Frame,
    text: String,
    contests: Vec<Contest>,
    pager: Pager,
}

pub struct Contest {
    pub id: Link,
    pub holder: Option<Key>,
    pub newcomers: Vec<Newcomer>,
}

pub struct Newcomer {
    pub key: Key,
    pub past: Option<&'static str>,
    /// Each names the whole fingerprints that are shown, its own and the holder's, so no other key can be meant.
    pub approve: String,
    pub decline: String,
}

impl Contest {
    /// `search` is what the screen goes on showing after a decision.
    pub fn new(Approval { id, holder, newcomers }: Approval, back: Back, search: &str) -> Self {
        let holder = holder.as_ref().map(Key::from);
        let shown = [("holder", holder.as_ref().map_or("", |key| &key.fingerprint)), ("q", search)];
        let newcomer = |it: &approvals::Newcomer| {
            let key = Key::from(&it.key);
            let [approve, decline] =
                [Verb::Approve, Verb::Decline].map(|verb| verb.link(&id, &key.fingerprint, back, &shown));
            Newcomer { key, past: it.past, approve, decline }
        };
        let newcomers = newcomers.iter().map(newcomer).collect();
        Self { id: Link::from(&id), holder, newcomers }
    }

    /// As far as the page can tell. The server decides.
    pub fn needs_admin(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.is_alive || holder.is_protected)
    }
}

pub async fn show(visit: Visit) -> Result<Response> {
    let (fields, rows) = (&visit.fields, Pager::rows(&visit.fields, IDS)?);
    let (needle, page) = (fields.text("q").trim().to_lowercase(), rows.clone());
    let read = move |cx: &Context| {
        let mut waiting = approvals::waiting(cx)?;
        waiting.retain(|(id, _)| id.as_str().to_lowercase().contains(&needle));
        let shown = waiting.iter().take(page.end).skip(page.start).map(|it| approvals::approval(cx, it));
        Ok((shown.collect::<Result<Vec<_>>>()?, waiting.len()))
    };
    let (shown, total) = visit.view(read).await?;
    render(Approvals {
        frame: visit.frame("/approvals"),
        text: fields.text("q").to_owned(),
        contests: shown.into_iter().map(|it| Contest::new(it, Back::Approvals, fields.text("q"))).collect(),
        pager: Pager::numbered(&rows, total, |page| fields.link("/approvals", &["q"], &[("page", page)])),
    })
}
