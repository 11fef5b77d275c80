//! Asking Consul whose a token is, and deleting the tokens of machines that have gone.

use std::sync::{Arc, Mutex};

use saltward_base::{Failure, Kind, Result, lock, text};
use saltward_consul::{Client, LoginToken, OWN_TOKEN};
use saltward_proto::Secret;
use saltward_proto::messages::MOST_CONSUL_TOKENS;

use crate::commands::consul::note_deleted;
use crate::consul::tokens_to_delete;
use crate::daemon::server::Server;
use crate::model::ListenTime;
use crate::registry::{Context, Mark};

#[derive(Default)]
pub struct ConsulTokens {
    /// When a machine last showed a token that could not be looked up, and why.
    last_failed_claim: Mutex<Option<(ListenTime, Failure)>>,
}

impl ConsulTokens {
    /// The login tokens of listed auth methods among `secrets`. With no Consul settings, nothing is asked.
    pub async fn identify(&self, server: &Arc<Server>, secrets: &[Secret]) -> Result<Vec<LoginToken>> {
        if secrets.len() > MOST_CONSUL_TOKENS {
            let cause = format!("a machine can have at most {MOST_CONSUL_TOKENS} Consul tokens");
            return Err(Kind::Refused
                .because("too-many-tokens", cause)
                .next("List fewer consul-token-files."));
        }
        let settings = server.settings();
        let Some(consul) = &settings.consul else { return Ok(Vec::new()) };
        let look_up = async {
            let (client, mut tokens) = (Client::open(consul).await?, Vec::new());
            for secret in secrets {
                tokens.extend(client.whose(secret).await?.filter(|token| consul.lists(&token.auth_method)));
            }
            Ok(tokens)
        };
        let found: Result<_> = look_up.await;
        if let Err(failure) = &found {
            *lock(&self.last_failed_claim) = Some((server.writer.now().listened, failure.clone()));
            // The server that deletes tokens may be another.
            if settings.database.is_some() {
                server.writer.transact(|tx| tx.set_mark(Mark::FailedClaim)).await?;
            }
        }
        found
    }

    pub async fn delete_owed(self: Arc<Self>, server: Arc<Server>) -> Result<()> {
        let settings = server.settings();
        let Some(consul) = &settings.consul else { return Ok(()) };
        let (failed_at, cause) = lock(&self.last_failed_claim).clone().unzip();
        let look =
            move |cx: &Context| Ok((tokens_to_delete(cx, None)?.len(), tokens_to_delete(cx, failed_at)?));
        let (due, owed) = server.writer.look(look).await?;
        if owed.is_empty() {
            return cause.filter(|_| due > 0).map_or(Ok(()), |cause| Err(stuck(due, cause)));
        }
        let accessors: Vec<_> = owed.iter().map(|token| token.accessor.clone()).collect();
        let results = Client::open(consul).await?.delete_all(&accessors).await;
        let (deleted, left): (Vec<_>, Vec<_>) =
            owed.into_iter().partition(|token| results.get(&token.accessor) == Some(&Ok(())));
        server.writer.transact(move |tx| deleted.iter().try_for_each(|it| note_deleted(tx, it))).await?;
        // saltward's own token is never deleted, and so is no reason to hold up the others.
        let failure = results.into_values().filter_map(Result::err).find(|failure| failure.code != OWN_TOKEN);
        failure.map_or(Ok(()), |cause| Err(stuck(left.len(), cause)))
    }
}

fn stuck(tokens: usize, cause: Failure) -> Failure {
    let tokens = text::count(tokens, "Consul token");
    Failure {
        message: format!("{tokens} of dead machines cannot be deleted yet: {}", cause.message),
        ..cause
    }
}
