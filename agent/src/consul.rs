//! Showing the server this machine's Consul tokens, so that they end when the machine does.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Failure, Result, text};
use saltward_proto::Secret;
use saltward_proto::messages::BindTokens;
use saltward_proto::pace::Backoff;
use tokio::time::{Instant, sleep};

use crate::machine::Machine;
use crate::session::Session;
use crate::watch::Watch;

/// How often the files are read anyway, since a folder that does not exist yet cannot be watched.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// How often unchanged tokens are shown again, in case the server has lost them or has new settings.
const SHOW_AGAIN: Duration = Duration::from_secs(600);

/// What the server was last shown, and over which session.
struct Shown {
    session: Arc<Session>,
    secrets: Vec<Secret>,
    at: Instant,
}

pub async fn keep_bound(machine: &Machine) -> Infallible {
    let files = &machine.settings.consul_token_files;
    if files.is_empty() {
        return std::future::pending().await;
    }
    let (mut watch, mut backoff) = (Watch::new(), Backoff::default());
    let (mut session, mut shown, mut told): (_, _, Option<Failure>) = (None, None, None);
    loop {
        files
            .iter()
            .filter_map(|file| file.parent())
            .chain([machine.state_dir.as_path()])
            .for_each(|folder| watch.cover(folder));
        let failure = show(machine, &mut session, &mut shown).await.err();
        let pause = match &failure {
            Some(failure) => {
                if told.as_ref() != Some(failure) {
                    tracing::warn!(code = failure.code, "Consul tokens: {failure}");
                }
                backoff.next_pause()
            }
            None => {
                backoff.reset();
                LOOK_AGAIN
            }
        };
        told = failure;
        tokio::select! {
            () = watch.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

async fn show(
    machine: &Machine,
    session: &mut Option<Arc<Session>>,
    shown: &mut Option<Shown>,
) -> Result<()> {
    Session::renew(session, &machine.state()?)?;
    let Some(session) = session else { return Ok(()) };
    let (mut secrets, mut unreadable) = (Vec::new(), Ok(()));
    for file in &machine.settings.consul_token_files {
        match text::read(file) {
            // One that holds anything else was listed by mistake, and its contents are not sent anywhere.
            Ok(Some(text)) if !text.trim().is_empty() => match text::only_word(&text) {
                Some(secret) => secrets.push(Secret::from(secret.to_owned())),
                None => {
                    unreadable = Err(saltward_base::Kind::Config.because(
                        "bad-config",
                        format_args!("{} does not hold exactly one Consul token", file.display()),
                    ))
                }
            },
            Ok(_) => {}
            Err(failure) => unreadable = Err(failure),
        }
    }
    let is_known = |shown: &Shown| {
        Arc::ptr_eq(&shown.session, session) && shown.secrets == secrets && shown.at.elapsed() < SHOW_AGAIN
    };
    if !secrets.is_empty() && !shown.as_ref().is_some_and(is_known) {
        let reply =
            session.client.ask(&BindTokens { id: session.id.clone(), secrets: secrets.clone() }).await?;
        if shown.as_ref().is_none_or(|shown| shown.secrets != secrets) {
            tracing::info!(
                "{} of {} bound to this machine",
                reply.bound,
                text::count(secrets.len(), "Consul token")
            );
        }
        *shown = Some(Shown { session: session.clone(), secrets, at: Instant::now() });
    }
    unreadable
}
