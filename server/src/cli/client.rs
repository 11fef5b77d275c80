//! Talking to the server over its Unix socket.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Response;
use saltward_base::{Failure, Kind, Result, cli};
use saltward_proto::messages::{ErrorReply, Request};
use saltward_proto::tls;
use serde::Serialize;

use crate::api::{BACKUP_PATH, GetProgress};
use crate::state_dir::Socket;

/// How often a long command asks what the server is doing.
const PROGRESS: Duration = Duration::from_millis(500);

/// A step that lasts this many of those is printed again, to show that the command lives.
const REPEAT_STEP: u32 = 20;

const AFTER_UPGRADE: &str = "If saltward was upgraded, restart the server.";

pub struct Client {
    state_dir: PathBuf,
    socket: Socket,
}

impl Client {
    pub fn new(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.to_owned(), socket: Socket::in_folder(state_dir) }
    }

    pub async fn ask<R: Request>(&self, request: &R) -> Result<R::Reply> {
        serde_json::from_slice(&self.read_all(self.post(R::PATH, request).await?).await?)
            .map_err(unintelligible)
    }

    /// Prints the reply as the server writes it, for one that is too long to read and write again.
    pub async fn print_raw<R: Request>(&self, request: &R) -> Result<()> {
        let mut response = self.post(R::PATH, request).await?;
        while let Some(piece) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            cli::print_piece(&piece);
        }
        cli::print_raw(b"");
        Ok(())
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
        // The library insists on TLS settings, though this socket needs none.
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls::client_config(&[], None)?);
        let exchange = async {
            let client = client.unix_socket(self.socket.path.as_path()).build()?;
            client.post(format!("http://saltward{path}")).json(body).send().await
        };
        let response = exchange.await.map_err(|error| self.unreachable(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let refusal = serde_json::from_slice(&self.read_all(response).await?);
        Err(refusal.map_or_else(unintelligible, |ErrorReply { error }| match error.code.as_str() {
            "bad-request" | "no-such-route" => error.next(AFTER_UPGRADE),
            _ => error,
        }))
    }

    async fn read_all(&self, response: Response) -> Result<Vec<u8>> {
        response.bytes().await.map(Vec::from).map_err(|error| self.unreachable(&error))
    }

    fn unreachable(&self, error: &reqwest::Error) -> Failure {
        if !error.is_connect() && !error.is_builder() {
            return Kind::Unreachable
                .because("unreachable", format_args!("the server went away: {}", Failure::root_cause(error)))
                .next("Some of the command may be done. Run it again when the server is back.");
        }
        let is_forbidden = UnixStream::connect(&self.socket.path)
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let next = if is_forbidden {
            "Run this as root, or as the server's user."
        } else {
            "Start it with saltward serve, or check --state-dir."
        };
        let cause =
            format!("no server answers in {}: {}", self.state_dir.display(), Failure::root_cause(error));
        Kind::Unreachable.because("unreachable", cause).next(next)
    }
}

fn unintelligible(error: serde_json::Error) -> Failure {
    Kind::Failed
        .because("bad-reply", format_args!("the server's reply cannot be read: {error}"))
        .next(AFTER_UPGRADE)
}
