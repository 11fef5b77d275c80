//! What a host that builds and destroys machines asks, with a provisioner credential or its platform's proof.

use std::path::Path;

use saltward_base::span::Limit;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::bootstrap::{Format, Script};
use saltward_proto::inventory::{Report, Reported};
use saltward_proto::messages::{
    Admit, Admitted, Grant, GrantedScript, Request, Retire, RetireGranted, ScriptedGrant,
};
use saltward_proto::tls::Identity;
use saltward_proto::{MinionId, Secret, Token, TokenKind, proof};
use saltward_salt::{FingerprintPrefix, PlainKey};

use crate::args::Provisioner;
use crate::client::Client;
use crate::retry::Retry;

impl Provisioner {
    pub async fn grant(&self, id: MinionId, ttl: Option<Limit>, script: &Script) -> Result<GrantedScript> {
        script.check()?;
        let request =
            |credential, id| ScriptedGrant { grant: Grant { credential, id, ttl }, script: script.clone() };
        let reply = self.send(id, request).await?;
        if script.format != Format::Token && reply.script.is_none() {
            let cause = "this server gives a provisioner only the token, and no script";
            return Err(Kind::Failed
                .because("server-too-old", cause)
                .next("Upgrade it, or leave out --format."));
        }
        Ok(reply)
    }

    pub async fn admit(&self, id: MinionId, key_file: &Path) -> Result<Admitted> {
        let public_key = PlainKey::from_named_file(key_file)?.as_str().to_owned();
        self.send(id, |credential, id| Admit { credential, id, public_key }).await
    }

    /// By the key's fingerprint, or else by the grant. Says whether a key was retired.
    pub async fn retire(
        &self,
        id: MinionId,
        key: Option<&FingerprintPrefix>,
        grant: Option<String>,
    ) -> Result<bool> {
        let reply = match key.map(ToString::to_string) {
            Some(fingerprint) => self.send(id, |credential, id| Retire { credential, id, fingerprint }).await,
            None => {
                let token_id = grant.unwrap_or_default();
                self.send(id, |credential, id| RetireGranted { credential, id, token_id }).await
            }
        };
        Ok(reply?.retired)
    }

    pub async fn report(&self, report: &Report) -> Result<Reported> {
        let mut retry = Retry::new(self.wait.0);
        let (client, credential) = self.connect(None, &mut retry).await?;
        let client = client.bearing(credential);
        retry.repeat(async || client.send(report).await).await
    }

    async fn send<R: Request>(
        &self,
        id: MinionId,
        request: impl FnOnce(Secret, MinionId) -> R,
    ) -> Result<R::Reply> {
        let mut retry = Retry::new(self.wait.0);
        let (client, credential) = self.connect(Some(&id), &mut retry).await?;
        let is_proof = proof::is_proof(&credential);
        let request = request(credential, id);
        retry.repeat(async || client.send(&request).await).await.map_err(|failure| {
            match failure.code.as_str() {
                "token-unknown" if is_proof => {
                    Kind::Failed.because("server-too-old", "this server takes no proofs").next("Upgrade it.")
                }
                _ => failure,
            }
        })
    }

    /// Also returns what shows that this host may ask about `id`.
    async fn connect(&self, id: Option<&MinionId>, retry: &mut Retry) -> Result<(Client, Secret)> {
        let file = self.credential_file.as_ref().or(self.token_file.as_ref());
        let token = Token::from_named_file(file.ok_or_else(not_a_credential)?)?;
        let (Some(source), Some(&pin)) = (self.proof.source(), token.contact.pins.first()) else {
            let secret = token.secret.filter(|_| token.kind == TokenKind::Provisioner);
            return Ok((Client::new(&token.contact, None)?, secret.ok_or_else(not_a_credential)?));
        };
        // Only this process ever has the key, so its proof is of no use to whoever else sees it.
        let identity = Identity::from_pem(Identity::generate_pem()?.expose())?;
        let audience = proof::audience(pin, id, identity.id());
        let proof = retry.repeat(async || source.fetch(&audience).await).await?;
        Ok((Client::as_identity(&token.contact, Some(&identity))?, proof))
    }
}

fn not_a_credential() -> Failure {
    Kind::Config
        .because("bad-token", "that token is not a provisioner credential")
        .next("Make one on the master: saltward token create --match GLOB --provisioner")
}
