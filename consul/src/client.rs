//! Asking Consul about its tokens.

use reqwest::Method;
use saltward_base::Result;
use saltward_proto::Secret;

use crate::endpoint::{Credential, Endpoint, could_be_secret};
use crate::http::Http;
use crate::token::{Token, WireToken};
use crate::{Accessor, LoginToken, Settings};

/// How many requests are in flight at once. Consul allows one address 100 connections, or more.
pub(crate) const CONCURRENCY: usize = 16;

/// Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) http: Http,
    credential: Credential,
}

/// saltward's own token, which Consul has just recognised.
pub(crate) struct Caller {
    pub secret: Secret,
    pub accessor: Accessor,
}

impl Client {
    /// Contacts nothing. What `settings` lacks comes from Consul's usual variables.
    pub fn new(settings: &Settings) -> Result<Self> {
        let endpoint = Endpoint::resolve(settings, |name| std::env::var(name).ok())?;
        Ok(Self { http: Http::new(&endpoint)?, credential: endpoint.credential })
    }

    /// The token that `secret` proves. `None` if Consul does not know it, no login made it, or it is saltward's.
    pub async fn whose(&self, secret: &Secret) -> Result<Option<LoginToken>> {
        if !could_be_secret(secret.expose()) || self.credential.read().is_ok_and(|own| own == *secret) {
            return Ok(None);
        }
        let answer = self.http.ask(Method::GET, &["acl", "token", "self"], secret).await?;
        if answer.is_unknown_token() {
            return Ok(None);
        }
        let token = answer.json::<WireToken>("look up a token")?.parse();
        Ok(token
            .and_then(|token| Some(LoginToken { accessor: token.accessor, auth_method: token.auth_method? })))
    }

    pub(crate) async fn caller(&self) -> Result<Caller> {
        let secret = self.credential.read()?;
        let answer = self.http.ask(Method::GET, &["acl", "token", "self"], &secret).await?;
        let token = answer.json::<WireToken>("look up saltward's own token")?.parse();
        let accessor = token.ok_or_else(|| answer.strange("saltward's own token has no accessor"))?.accessor;
        Ok(Caller { secret, accessor })
    }

    /// Every token in the datacenter.
    pub(crate) async fn tokens(&self, caller: &Caller) -> Result<Vec<Token>> {
        let answer = self.http.ask(Method::GET, &["acl", "tokens"], &caller.secret).await?;
        let listed: Vec<WireToken> = answer.json("list the tokens")?;
        // Consul always has its anonymous token, and an empty list would pass for proof that all are gone.
        if listed.is_empty() {
            return Err(answer.strange("its list of tokens is empty"));
        }
        Ok(listed.into_iter().filter_map(WireToken::parse).collect())
    }
}
