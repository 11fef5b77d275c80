//! Sending this machine's Consul tokens to the server, so that it deletes them when the machine is gone.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Failure, Result, text};
use saltward_proto::Secret;
use saltward_proto::messages::BindTokens;
use saltward_proto::pace::Backoff;
use tokio::time::{Instant, sleep};

use crate::file_watcher::FileWatcher;
use crate::machine::Machine;
use crate::session::Session;

/// How often the files are read anyway, since a folder that does not exist yet cannot be watched.
const READ_INTERVAL: Duration = Duration::from_secs(5);

/// How often unchanged tokens are sent again, in case the server has lost them or has new settings.
const RESEND_INTERVAL: Duration = Duration::from_secs(600);

/// What was last sent to the server, and over which session.
struct Sent {
    session: Arc<Session>,
    secrets: Vec<Secret>,
    at: Instant,
}

pub async fn keep_bound(machine: &Machine) -> Infallible {
    let files = &machine.settings.consul_token_files;
    let (mut watcher, mut backoff) = (FileWatcher::new(), Backoff::default());
    let (mut session, mut sent, mut last_logged): (_, _, Option<Failure>) = (None, None, None);
    loop {
        files
            .iter()
            .filter_map(|file| file.parent())
            .chain([machine.state_dir.as_path()])
            .for_each(|folder| watcher.watch(folder));
        let failure = send_tokens(machine, &mut session, &mut sent).await.err();
        let pause = match &failure {
            Some(failure) => {
                if last_logged.as_ref() != Some(failure) {
                    tracing::warn!(code = failure.code, "Consul tokens: {failure}");
                }
                backoff.next_pause()
            }
            None => {
                backoff.reset();
                READ_INTERVAL
            }
        };
        last_logged = failure;
        tokio::select! {
            () = watcher.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

async fn send_tokens(
    machine: &Machine,
    session: &mut Option<Arc<Session>>,
    sent: &mut Option<Sent>,
) -> Result<()> {
    Session::renew(session, &machine.state()?)?;
    let Some(session) = session else { return Ok(()) };
    let (mut secrets, mut unreadable) = (Vec::new(), Ok(()));
    for file in &machine.settings.consul_token_files {
        match text::read(file) {
            // A file that holds anything else was listed by mistake, so its contents are not sent anywhere.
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
    let is_known = |sent: &Sent| {
        Arc::ptr_eq(&sent.session, session) && sent.secrets == secrets && sent.at.elapsed() < RESEND_INTERVAL
    };
    if !secrets.is_empty() && !sent.as_ref().is_some_and(is_known) {
        let reply =
            session.client.send(&BindTokens { id: session.id.clone(), secrets: secrets.clone() }).await?;
        if sent.as_ref().is_none_or(|sent| sent.secrets != secrets) {
            tracing::info!(
                "{} of {} bound to this machine",
                reply.bound,
                text::count(secrets.len(), "Consul token")
            );
        }
        *sent = Some(Sent { session: session.clone(), secrets, at: Instant::now() });
    }
    unreadable
}
