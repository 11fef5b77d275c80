//! Talking to the server: over its Unix socket, or with a credential over its port.

use std::cell::Cell;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{ClientBuilder, Response};
use saltward_base::{Failure, Kind, Result, cli};
use saltward_proto::messages::{ErrorReply, Request};
use saltward_proto::{Address, KeyId, Token, TokenKind, tls};
use serde::Serialize;

use crate::api::{BACKUP_PATH, GetProgress, LOGIN_HEADER, Login};
use crate::state_dir::Socket;
use crate::views::access::BAD_CREDENTIAL;

/// How often a long command asks what the server is doing.
const PROGRESS: Duration = Duration::from_millis(500);

/// A step that lasts this many of those is printed again, to show that the command lives.
const REPEAT_STEP: u32 = 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client {
    http: reqwest::Client,
    way: Way,
}

enum Way {
    Socket {
        state_dir: PathBuf,
        socket: Socket,
    },
    /// It stays with the server that has answered, since only that one knows its previews.
    Port {
        servers: Vec<Address>,
        current: Cell<usize>,
    },
}

impl Client {
    pub fn on_master(state_dir: &Path) -> Result<Self> {
        let named = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
        let login = Login { sudo_user: named("SUDO_USER"), salt_user: named("SALTWARD_SALT_USER") };
        let (login, socket) =
            (serde_urlencoded::to_string(login).map_err(internal)?, Socket::in_folder(state_dir));
        // The library insists on TLS settings, though this socket needs none.
        let http =
            builder(&[], HeaderName::from_static(LOGIN_HEADER), &login)?.unix_socket(socket.path.as_path());
        Ok(Self {
            http: http.build().map_err(internal)?,
            way: Way::Socket { state_dir: state_dir.to_owned(), socket },
        })
    }

    pub fn with_credential(file: &Path) -> Result<Self> {
        let credential = Token::from_named_file(file)?;
        if credential.kind != TokenKind::Operator {
            let next = "Make one on the master: saltward token create --operator NAME --role ROLE";
            return Err(Kind::Config
                .because("bad-token", "that token is not an operator credential")
                .next(next));
        }
        let http = builder(
            &credential.contact.pins,
            AUTHORIZATION,
            &format!("Bearer {}", credential.encode().expose()),
        )?;
        let http =
            http.no_proxy().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        Ok(Self {
            http: http.build().map_err(internal)?,
            way: Way::Port { servers: credential.contact.servers, current: Cell::default() },
        })
    }

    pub async fn ask<R: Request>(&self, request: &R) -> Result<R::Reply> {
        serde_json::from_slice(&self.read_all(self.post(R::PATH, request).await?).await?)
            .map_err(|error| self.unintelligible(&error))
    }

    /// Prints the reply as the server writes it, for one that is too long to read and write again.
    pub async fn print_raw<R: Request>(&self, request: &R) -> Result<()> {
        let mut response = self.post(R::PATH, request).await?;
        let end = loop {
            match response.chunk().await {
                Ok(Some(piece)) => cli::print_piece(&piece),
                end => break end,
            }
        };
        // Even if it breaks off, so that the error has a line of its own.
        cli::print_raw(b"");
        end.map(drop).map_err(|error| self.unreachable(&error))
    }

    pub async fn ask_with_progress<R: Request>(&self, request: &R) -> Result<R::Reply> {
        tokio::select! {
            reply = self.ask(request) => reply,
            never = self.print_progress() => match never {},
        }
    }

    pub async fn backup(&self) -> Result<Vec<u8>> {
        self.read_all(self.post(BACKUP_PATH, &()).await?).await
    }

    async fn print_progress(&self) -> std::convert::Infallible {
        let (mut shown, mut polls) = (None, 0);
        loop {
            tokio::time::sleep(PROGRESS).await;
            let Ok(Some(step)) = self.ask(&GetProgress {}).await else { continue };
            polls += 1;
            if shown.as_ref() != Some(&step) || polls % REPEAT_STEP == 0 {
                cli::note(format_args!("{step}…"));
                shown = Some(step);
            }
        }
    }

    /// Returns only a response that is no error.
    async fn post(&self, path: &str, body: &impl Serialize) -> Result<Response> {
        let response = loop {
            let origin =
                self.server().map_or_else(|| "http://saltward".into(), |server| format!("https://{server}"));
            match self.http.post(origin + path).json(body).send().await {
                Err(error) if error.is_connect() && self.try_next_server() => {}
                sent => break sent.map_err(|error| self.unreachable(&error))?,
            }
        };
        if response.status().is_success() {
            return Ok(response);
        }
        let refusal = serde_json::from_slice(&self.read_all(response).await?);
        let ErrorReply { error } = refusal.map_err(|error| self.unintelligible(&error))?;
        Err(match error.code.as_str() {
            "no-such-route" if self.server().is_some() => Kind::Refused
                .because(
                    BAD_CREDENTIAL,
                    "this server has no operator credentials, or is too old for that request",
                )
                .next("Get a new credential from the master, or upgrade the server."),
            "bad-request" | "no-such-route" => error.next(self.upgrade_advice()),
            _ => error,
        })
    }

    fn server(&self) -> Option<&Address> {
        if let Way::Port { servers, current } = &self.way { servers.get(current.get()) } else { None }
    }

    fn try_next_server(&self) -> bool {
        let Way::Port { servers, current } = &self.way else { return false };
        let has_next = current.get() + 1 < servers.len();
        current.set(current.get() + usize::from(has_next));
        has_next
    }

    async fn read_all(&self, response: Response) -> Result<Vec<u8>> {
        response.bytes().await.map(Vec::from).map_err(|error| self.unreachable(&error))
    }

    fn unreachable(&self, error: &reqwest::Error) -> Failure {
        let server = self.server().map(ToString::to_string).unwrap_or_default();
        let (what, next) = match &self.way {
            _ if tls::is_wrong_pin(error) => {
                let cause = format!(
                    "the server at {server} does not hold the key that the credential pins, so nothing was sent"
                );
                let next =
                    "If its key has changed, get a new credential. If not, something is impersonating it.";
                return Kind::Refused.because("wrong-pin", cause).next(next);
            }
            _ if !error.is_connect() && !error.is_builder() => (
                "the server went away".into(),
                "Some of the command may be done. Run it again when the server is back.",
            ),
            Way::Port { .. } => (
                format!("cannot reach {server}"),
                "Check that saltward serve runs there, and that this host can reach that port.",
            ),
            Way::Socket { state_dir, socket } => {
                let next = match UnixStream::connect(&socket.path).map_err(|error| error.kind()) {
                    Err(ErrorKind::PermissionDenied) => {
                        "Run this as root, as the server's user, or with --credential-file."
                    }
                    _ => {
                        "Start it with saltward serve, or check --state-dir. From another host, give --credential-file."
                    }
                };
                (format!("no server answers in {}", state_dir.display()), next)
            }
        };
        Kind::Unreachable
            .because("unreachable", format_args!("{what}: {}", Failure::root_cause(error)))
            .next(next)
    }

    fn unintelligible(&self, error: &serde_json::Error) -> Failure {
        let cause = format!("the server's reply cannot be read: {error}");
        Kind::Failed.because("bad-reply", cause).next(self.upgrade_advice())
    }

    fn upgrade_advice(&self) -> &'static str {
        match self.way {
            Way::Socket { .. } => "If saltward was upgraded, restart the server.",
            Way::Port { .. } => "Use the same version of saltward as the server.",
        }
    }
}

/// Every request has that header.
fn builder(pins: &[KeyId], header: HeaderName, value: &str) -> Result<ClientBuilder> {
    let mut value = HeaderValue::try_from(value).map_err(internal)?;
    value.set_sensitive(true);
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls::client_config(pins, None)?);
    // The server may close a kept connection while a person reads a preview, and an order is not sent twice.
    Ok(builder.pool_max_idle_per_host(0).default_headers(HeaderMap::from_iter([(header, value)])))
}

fn internal(error: impl std::fmt::Display) -> Failure {
    Kind::Failed.because("internal", error)
}
