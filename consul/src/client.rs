//! Asking Consul about its tokens.

use reqwest::Method;
use saltward_base::Result;
use saltward_proto::Secret;

use crate::endpoint::{Credential, Endpoint, could_be_secret};
use crate::errand::{HUNG, reading};
use crate::http::Http;
use crate::token::{Place, Token, WireToken};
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
    pub place: Place,
}

impl Client {
    /// Contacts nothing. What `settings` lacks comes from Consul's usual variables.
    ///
    /// It reads certificates on this thread. Async code uses [`Client::open`].
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::at(Endpoint::of(settings)?)
    }

    /// [`Client::new`] on another thread, which is given up if a file hangs.
    pub async fn open(settings: &Settings) -> Result<Self> {
        let endpoint = Endpoint::of(settings)?;
        reading(endpoint.tls_files(), || Self::at(endpoint)).await
    }

    fn at(endpoint: Endpoint) -> Result<Self> {
        Ok(Self { http: Http::new(&endpoint)?, credential: endpoint.credential })
    }

    /// The token that `secret` proves. `None` if Consul does not know it, no login made it, it is saltward's,
    /// or it is in another namespace or partition than saltward's.
    pub async fn whose(&self, secret: &Secret) -> Result<Option<LoginToken>> {
        if !could_be_secret(secret.expose()) {
            return Ok(None);
        }
        match self.credential.read().await {
            Ok(own) if own == *secret => return Ok(None),
            Err(failure) if failure.code == HUNG => return Err(failure),
            _ => {}
        }
        let answer = self.http.request(Method::GET, &["acl", "token", "self"], secret).await?;
        if answer.is_unknown_token() {
            return Ok(None);
        }
        let token = answer.json::<WireToken>("look up a token")?.parse();
        let Some(Token { accessor, place, auth_method: Some(auth_method), .. }) = token else {
            return Ok(None);
        };
        // An auth method there may only share its name with the one in the settings.
        if place.is_enterprise() && place != self.caller().await?.place {
            tracing::warn!(%accessor, "a Consul token is not bound: it is in another namespace or partition");
            return Ok(None);
        }
        Ok(Some(LoginToken { accessor, auth_method }))
    }

    pub(crate) async fn caller(&self) -> Result<Caller> {
        let secret = self.credential.read().await?;
        let answer = self.http.request(Method::GET, &["acl", "token", "self"], &secret).await?;
        let token = answer.json::<WireToken>("look up saltward's own token")?.parse();
        let Token { accessor, place, .. } =
            token.ok_or_else(|| answer.bad_answer("saltward's own token has no accessor"))?;
        Ok(Caller { secret, accessor, place })
    }

    /// Every token in the datacenter, or in Consul Enterprise those beside the caller's.
    pub(crate) async fn tokens(&self, caller: &Caller) -> Result<Vec<Token>> {
        self.tokens_in(&Place::default(), caller).await
    }

    pub(crate) async fn tokens_in(&self, place: &Place, caller: &Caller) -> Result<Vec<Token>> {
        let answer = self.http.request_in(place, Method::GET, &["acl", "tokens"], &caller.secret).await?;
        let rights = if place.is_enterprise() {
            r#"acl = "write" in every namespace and partition"#
        } else {
            r#"acl = "read" to report, and acl = "write" to delete"#
        };
        let listed: Vec<WireToken> = answer.whole_list("list the tokens", rights)?;
        // The caller's own token must be there. An empty list would wrongly show that all tokens are gone.
        if listed.is_empty() && (place.partition.is_none() || place.partition == caller.place.partition) {
            return Err(answer.bad_answer("its list of tokens is empty"));
        }
        Ok(listed.into_iter().filter_map(WireToken::parse).collect())
    }
}
