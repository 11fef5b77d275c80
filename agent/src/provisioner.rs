//! What a host that builds and destroys machines asks with its provisioner credential.

use std::path::Path;

use saltward_base::span::Limit;
use saltward_base::{Kind, Result};
use saltward_proto::bootstrap::{Format, Script};
use saltward_proto::messages::{
    Admit, Admitted, Grant, GrantedScript, Request, Retire, RetireGranted, ScriptedGrant,
};
use saltward_proto::{MinionId, Secret, Token, TokenKind};
use saltward_salt::{FingerprintPrefix, KeyText};

use crate::args::Provisioner;
use crate::client::Client;
use crate::retry::Retry;

impl Provisioner {
    pub async fn grant(&self, id: MinionId, ttl: Option<Limit>, script: &Script) -> Result<GrantedScript> {
        script.check()?;
        let request =
            |credential| ScriptedGrant { grant: Grant { credential, id, ttl }, script: script.clone() };
        let reply = self.send(request).await?;
        if script.format != Format::Token && reply.script.is_none() {
            let cause = "this server gives a provisioner only the token, and no script";
            return Err(Kind::Failed
                .because("server-too-old", cause)
                .next("Upgrade it, or leave out --format."));
        }
        Ok(reply)
    }

    pub async fn admit(&self, id: MinionId, key_file: &Path) -> Result<Admitted> {
        let public_key = KeyText::from_named_file(key_file)?.as_str().to_owned();
        self.send(|credential| Admit { credential, id, public_key }).await
    }

    /// By the key's fingerprint, or else by the grant. Says whether a key was retired.
    pub async fn retire(
        &self,
        id: MinionId,
        key: Option<&FingerprintPrefix>,
        grant: Option<String>,
    ) -> Result<bool> {
        let reply = match key.map(ToString::to_string) {
            Some(fingerprint) => self.send(|credential| Retire { credential, id, fingerprint }).await,
            None => {
                self.send(|credential| RetireGranted { credential, id, token_id: grant.unwrap_or_default() })
                    .await
            }
        };
        Ok(reply?.retired)
    }

    async fn send<R: Request>(&self, request: impl FnOnce(Secret) -> R) -> Result<R::Reply> {
        let credential = Token::from_named_file(&self.credential_file)?;
        let secret =
            credential.secret.filter(|_| credential.kind == TokenKind::Provisioner).ok_or_else(|| {
                Kind::Config
                    .because("bad-token", "that token is not a provisioner credential")
                    .next("Make one on the master: saltward token create --match GLOB --provisioner")
            })?;
        let (client, request) = (Client::new(&credential.contact, None)?, request(secret));
        Retry::new(self.wait.0).repeat(async || client.send(&request).await).await
    }
}
