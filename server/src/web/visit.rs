//! One request from a browser: whose session it has, and whether it really came from the page.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::http::header::{COOKIE, HOST, ORIGIN};
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use saltward_base::{Failure, Kind, Result, lock};
use saltward_proto::{MOST_BODY_BYTES, Secret};
use tokio::sync::Semaphore;

use super::fields::Fields;
use super::frame::{self, Frame, Report};
use super::parts::sentence;
use super::shown::ShownPrunes;
use crate::api::{Changes, Instruction, Manner};
use crate::daemon::credentials;
use crate::daemon::net::http::{Peer, read_bytes};
use crate::daemon::net::limiter::Limiter;
use crate::daemon::operations::{self, Answer};
use crate::daemon::parts::caller::Caller;
use crate::daemon::parts::passes::Passes;
use crate::daemon::parts::writer::View;
use crate::daemon::server::Server;
use crate::model::{Need, Role, Seq};
use crate::policy::access;
use crate::views::access::BAD_CREDENTIAL;

pub const OVERTAKEN: &str = "overtaken";

pub struct Site {
    pub server: Arc<Server>,
    pub sessions: Passes<Arc<Session>>,
    pub failed_sign_ins: Limiter,
    pub shown_prunes: ShownPrunes,
    /// One screen is worked out at a time, so that open pages leave the other cores to the machines.
    pub turn: Semaphore,
}

pub struct Session {
    form_token: Secret,
    /// Shown once, on the next screen.
    notice: Mutex<Option<Report>>,
    pub last_prune: Mutex<Option<Undo>>,
}

impl Default for Session {
    fn default() -> Self {
        Self { form_token: Secret::random(), notice: Mutex::default(), last_prune: Mutex::default() }
    }
}

/// The part of the log in which a prune retired so many keys.
#[derive(Clone)]
pub struct Undo {
    pub entries: Range<Seq>,
    pub keys: usize,
}

pub enum Confirmed {
    Done(Changes),
    /// The preview no longer holds, for the reason in this sentence.
    Overtaken(String),
}

#[derive(Clone)]
pub struct Visit {
    pub site: Arc<Site>,
    pub caller: Caller,
    pub cookie: Secret,
    pub session: Arc<Session>,
    pub fields: Fields,
}

impl Site {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            sessions: Passes::default(),
            failed_sign_ins: Limiter::default(),
            shown_prunes: ShownPrunes::default(),
            turn: Semaphore::new(1),
        }
    }

    pub async fn visit<F>(
        self: Arc<Self>,
        peer: Peer,
        request: Request,
        role: Role,
        handler: fn(Visit) -> F,
    ) -> Response
    where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let wanted = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
        let wanted = wanted.map(ToString::to_string).unwrap_or_default();
        let mut visit = match self.recognise(&peer, request.headers()).await {
            Ok(Some(visit)) => visit,
            unknown => return frame::sign_in_form(wanted, unknown.err()),
        };
        let answer = async {
            access::check(&visit.caller.access, Need::Role(role))?;
            let is_post = request.method() == Method::POST;
            visit.fields = self.read_fields(request).await?;
            if !is_post {
                return handler(visit.clone()).await;
            }
            // Comparing hashes takes a time that says nothing of the token.
            if Secret::from(visit.fields.text("form-token").to_owned()).hash()
                != visit.session.form_token.hash()
            {
                return Err(cross_site());
            }
            // An order is carried out to its end, even if the browser has moved on.
            let (work, _unhurried) = (tokio::spawn(handler(visit.clone())), peer.take_time());
            work.await.map_err(|error| Kind::Failed.because("internal", error))?
        };
        answer.await.unwrap_or_else(|failure| frame::failure(visit.frame(""), &failure))
    }

    /// `None` if there is no session, or it has expired.
    async fn recognise(self: &Arc<Self>, peer: &Peer, headers: &HeaderMap) -> Result<Option<Visit>> {
        let now = self.server.writer.now();
        let found =
            self.cookie_in(headers).and_then(|cookie| Some((self.sessions.get(&cookie, now)?, cookie)));
        let Some(((caller, session), cookie)) = found else { return Ok(None) };
        let caller = credentials::afresh(&self.server, caller).await.inspect_err(|failure| {
            if failure.code == BAD_CREDENTIAL {
                self.sessions.take(&cookie, now);
            }
        })?;
        Ok(Some(Visit {
            site: self.clone(),
            caller: caller.on_page(peer.address),
            cookie,
            session,
            fields: Fields::default(),
        }))
    }

    /// Those of the query, and of a form, which must be one of the page's own.
    pub async fn read_fields(&self, request: Request) -> Result<Fields> {
        let (head, body) = request.into_parts();
        let query = Fields::read(head.uri.query().unwrap_or_default().as_bytes())?;
        if head.method != Method::POST {
            return Ok(query);
        }
        let header = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let is_own = match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
            (Some(site), _) => site == "same-origin",
            (None, Some(origin)) => {
                self.server.web_origin().as_deref() == Some(origin)
                    || origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(HOST.as_str()))
            }
            // No browser, so nobody's cookie rides along unasked.
            (None, None) => true,
        };
        if is_own {
            Ok(query.or(Fields::read(&read_bytes(body, MOST_BODY_BYTES).await?)?))
        } else {
            Err(cross_site())
        }
    }

    pub fn cookie_in(&self, headers: &HeaderMap) -> Option<Secret> {
        let (own, all) =
            (self.cookie(""), headers.get_all(COOKIE).into_iter().filter_map(|it| it.to_str().ok()));
        let found = all.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == own.name());
        found.map(|cookie| cookie.value().to_owned().into())
    }

    /// It is `Lax`, so that a shared link opens signed in. Its name has the port, since a host's ports share cookies.
    pub fn cookie(&self, value: &str) -> Cookie<'static> {
        let origin = self.server.web_origin().unwrap_or_default();
        let port = origin.rsplit(':').next().and_then(|port| port.parse::<u16>().ok()).unwrap_or_default();
        let is_secure = origin.starts_with("https:");
        let name = format!("{}saltward-{port}", if is_secure { "__Host-" } else { "" });
        Cookie::build((name, value.to_owned()))
            .path("/")
            .http_only(true)
            .secure(is_secure)
            .same_site(SameSite::Lax)
            .build()
    }
}

fn cross_site() -> Failure {
    let cause = "that form did not come from this page, or is from an earlier session, so nothing was done";
    Kind::Refused.because("cross-site", cause).next("Load the page afresh, and try again.")
}

impl Visit {
    pub fn frame(&self, tab: &'static str) -> Frame {
        let (who, form_token) =
            (operations::identity(&self.caller), self.session.form_token.expose().to_owned());
        Frame { who, tab, form_token, notice: lock(&self.session.notice).take() }
    }

    pub async fn ask<R: Answer>(&self, request: R) -> Result<R::Reply> {
        operations::ask(&self.site.server, &self.caller, request).await
    }

    /// What an order would do. The reply names the preview.
    pub async fn preview<T>(&self, request: T) -> Result<Changes>
    where
        Instruction<T>: Answer<Reply = Changes>,
    {
        self.ask(Instruction { request, manner: Manner { preview: true, ..Manner::default() } }).await
    }

    /// Carries out the preview with that name. The page never says `yes`, which would cover what nobody was shown.
    pub async fn confirm<T>(&self, request: T, preview: String) -> Result<Confirmed>
    where
        Instruction<T>: Answer<Reply = Changes>,
    {
        let manner =
            Manner { confirm: Some(preview), reason: self.fields.typed("reason")?, ..Manner::default() };
        match self.ask(Instruction { request, manner }).await {
            Ok(changes) => Ok(Confirmed::Done(changes)),
            Err(failure) if failure.code == OVERTAKEN => Ok(Confirmed::Overtaken(sentence(&failure.message))),
            Err(failure) => Err(failure),
        }
    }

    pub async fn view<T: Send + 'static>(&self, view: impl View<T>) -> Result<T> {
        let _turn = self.site.turn.acquire().await;
        self.site.server.clone().view_as(self.caller.access.clone(), view).await
    }

    /// Sends the browser on to `path`, which then shows `report`.
    pub fn done(&self, report: Report, path: &str) -> Response {
        *lock(&self.session.notice) = Some(report);
        Redirect::to(path).into_response()
    }
}
