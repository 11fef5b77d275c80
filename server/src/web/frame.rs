//! What is around every screen, and the screens that any request can end in.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use saltward_base::text::{self, printable};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::Secret;

use super::parts::sentence;
use crate::api::{Changes, Identity, Note};
use crate::daemon::net::http::status_of;
use crate::model::Role;

/// How many lines of a report are shown after the fact, and before it.
const MOST_REPORTED: usize = 3;
const MOST_REVIEWED: usize = 500;

pub const SIGN_IN: &str = "/sign-in";

pub struct Frame {
    pub who: Identity,
    /// The path of the tab that this screen belongs to.
    pub tab: &'static str,
    /// Every form sends it back.
    pub form_token: String,
    pub notice: Option<Report>,
}

impl Frame {
    pub fn may_approve(&self) -> bool {
        self.who.role >= Role::Approver
    }

    pub fn is_admin(&self) -> bool {
        self.who.role == Role::Admin
    }

    pub fn role(&self) -> String {
        text::name_of(&self.who.role)
    }

    pub fn tabs(&self) -> Vec<(&'static str, &'static str)> {
        let tabs = [
            ("/", "Overview"),
            ("/machines", "Machines"),
            ("/approvals", "Approvals"),
            ("/prune", "Prune"),
            ("/tokens", "Tokens"),
            ("/log", "Log"),
        ];
        tabs.into_iter().filter(|(path, _)| *path != "/prune" || self.is_admin()).collect()
    }
}

/// What an order did, or would do.
#[derive(Default)]
pub struct Report {
    pub is_failure: bool,
    pub changed: Lines,
    pub skipped: Lines,
    pub warnings: Lines,
}

#[derive(Default)]
pub struct Lines {
    /// Each with its id, which may be empty.
    pub first: Vec<(String, String)>,
    pub more: usize,
}

impl Lines {
    fn of(notes: &[Note], most: usize) -> Self {
        let line = |note: &Note| match &note.id {
            Some(id) => (id.to_string(), printable(&note.message).into_owned()),
            None => (String::new(), sentence(&note.message)),
        };
        Self { first: notes.iter().take(most).map(line).collect(), more: notes.len().saturating_sub(most) }
    }

    pub fn saying(line: &str) -> Self {
        Self { first: vec![(String::new(), printable(line).into_owned())], more: 0 }
    }
}

impl Report {
    pub fn of(changes: &Changes) -> Self {
        let most = if changes.dry_run { MOST_REVIEWED } else { MOST_REPORTED };
        let mut report = Self {
            is_failure: changes.error.is_some(),
            changed: Lines::of(&changes.changed, most),
            skipped: Lines::of(&changes.skipped, most),
            warnings: Lines::of(if changes.dry_run { &changes.warnings } else { &changes.failed }, most),
        };
        report
            .warnings
            .first
            .extend(changes.error.iter().map(|error| (String::new(), sentence(&error.to_string()))));
        if !changes.dry_run && changes.changed.is_empty() && changes.skipped.is_empty() && !report.is_failure
        {
            report.skipped = Lines::saying("There was nothing to do.");
        }
        report
    }

    pub fn saying(line: &str) -> Self {
        Self { changed: Lines::saying(line), ..Self::default() }
    }
}

/// A preview, with the button that carries it out.
#[derive(Template)]
#[template(path = "review.html")]
pub struct Review {
    pub frame: Frame,
    pub title: String,
    pub lead: &'static str,
    /// Why the person, who has confirmed once already, is asked again.
    pub overtaken: Option<String>,
    pub report: Report,
    /// The form's target, unless there is nothing to do.
    pub action: Option<String>,
    pub button: String,
    pub reason: String,
    pub back: String,
}

#[derive(Template)]
#[template(path = "failure.html")]
struct FailurePage {
    frame: Frame,
    title: &'static str,
    cause: String,
    next: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage {
    wanted: String,
    fault: String,
}

#[derive(Template)]
#[template(path = "sign_in_link.html")]
struct SignInLinkPage {
    who: Identity,
    code: Secret,
}

/// What a sign-in link opens.
pub fn sign_in_button(who: Identity, code: Secret) -> Response {
    render(SignInLinkPage { who, code }).unwrap_or_default()
}

/// It leads on to the screen that was `wanted`.
pub fn sign_in_form(wanted: String, fault: Option<Failure>) -> Response {
    let usual = if wanted == SIGN_IN { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    let status = fault.as_ref().map_or(usual, status_of);
    let fault = fault.map(|fault| sentence(&fault.message)).unwrap_or_default();
    (status, render(SignInPage { wanted, fault }).unwrap_or_default()).into_response()
}

pub fn render(page: impl Template) -> Result<Response> {
    let html = page.render().map_err(|error| Kind::Failed.because("internal", error))?;
    Ok(Html(html).into_response())
}

pub fn failure(frame: Frame, failure: &Failure) -> Response {
    let status = status_of(failure);
    let title = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::SERVICE_UNAVAILABLE => "Not just now",
        _ => "That did not work",
    };
    let (cause, next) =
        (sentence(&failure.message), printable(failure.next.as_deref().unwrap_or_default()).into());
    (status, render(FailurePage { frame, title, cause, next }).unwrap_or_default()).into_response()
}
