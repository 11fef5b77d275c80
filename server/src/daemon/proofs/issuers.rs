//! Issuers' public keys: from a file, from an address or by discovery, and kept for while an issuer is down.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::Certificate;
use saltward_base::{Errands, Failure, Kind, Result, lock, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::key_set::{KeySet, WrittenKeySet};
use crate::model::{KeySource, is_loopback, is_safe_for_keys};

/// Anyone can name an unknown key, so fetches for that are at least this far apart.
const LEAST_GAP: Duration = Duration::from_secs(3);

/// A key that its issuer has withdrawn counts for this long. A file is read at each refresh.
const KEPT_FOR: Duration = Duration::from_secs(600);

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Issuers(Mutex<BTreeMap<KeySource, Arc<Issuer>>>);

struct Issuer {
    source: KeySource,
    /// The last that could be had.
    keys: Mutex<Arc<KeySet>>,
    /// When the last fetch began, and how it went.
    last: Mutex<Option<(Instant, Result<()>)>>,
    turn: tokio::sync::Mutex<()>,
    files: Errands,
}

impl Issuers {
    /// Fetches them again if none of them can have signed a proof with this `kid`.
    pub(super) async fn keys(&self, source: &KeySource, kid: Option<&str>) -> Result<Arc<KeySet>> {
        let issuer = self.issuer(source);
        let known = issuer.keys();
        if !known.candidates(kid).is_empty() {
            return Ok(known);
        }
        // While it is down, no request waits for it. The refresh finds when it is back.
        lock(&issuer.last).clone().map_or(Ok(()), |(_, result)| result)?;
        // In a task of its own, so that a caller who hangs up during the fetch does not get round the gap.
        let (own, asked) = (issuer.clone(), Instant::now());
        let fetched = tokio::spawn(async move { own.fetch_unless_begun_since(asked).await }).await;
        fetched.map_err(|error| Kind::Failed.because("internal", error))?.map(|()| issuer.keys())
    }

    /// Fetches what is due, and forgets every issuer but those in `sources`. Returns the first failure.
    pub async fn refresh(&self, sources: BTreeSet<&KeySource>) -> Result<()> {
        lock(&self.0).retain(|source, _| sources.contains(source));
        let refresh = |source: &KeySource| {
            let issuer = self.issuer(source);
            let is_good = matches!(&*lock(&issuer.last), Some((began, Ok(()))) if began.elapsed() < KEPT_FOR);
            let is_due = !is_good || source.keys_file.is_some();
            async move { if is_due { issuer.fetch_unless_begun_since(Instant::now()).await } else { Ok(()) } }
        };
        futures_util::future::join_all(Vec::from_iter(sources.into_iter().map(refresh)))
            .await
            .into_iter()
            .collect()
    }

    fn issuer(&self, source: &KeySource) -> Arc<Issuer> {
        let new = || {
            let ((keys, last, turn), files) =
                (Default::default(), Errands::new("a join rule's file", TIMEOUT));
            Arc::new(Issuer { source: source.clone(), keys, last, turn, files })
        };
        lock(&self.0).entry(source.clone()).or_insert_with(new).clone()
    }
}

impl Issuer {
    fn keys(&self) -> Arc<KeySet> {
        lock(&self.keys).clone()
    }

    /// All who wait share one fetch.
    async fn fetch_unless_begun_since(&self, asked: Instant) -> Result<()> {
        let _turn = self.turn.lock().await;
        let last = lock(&self.last).clone();
        match last {
            Some((began, result)) if began >= asked => return result,
            Some((began, _)) => sleep_until(began + LEAST_GAP).await,
            None => {}
        }
        let began = Instant::now();
        let result = self.fetch().await.map(|keys| *lock(&self.keys) = Arc::new(keys)).map_err(|cause| {
            let cause = format!("cannot get the keys of the issuer {}: {cause}", self.source.issuer);
            let next = "Check its join rule, and the way to it. Keys that were fetched earlier still count.";
            Kind::Unreachable.because("issuer-down", cause).next(next)
        });
        *lock(&self.last) = Some((began, result.clone()));
        result
    }

    async fn fetch(&self) -> Result<KeySet, String> {
        let written: WrittenKeySet = match (&self.source.keys_file, &self.source.keys_url) {
            (Some(path), _) => parse(self.read(path).await?.as_bytes(), path.display())?,
            (None, Some(url)) => self.get(url.clone()).await?,
            (None, None) => {
                let advice = "If its name does not lead to it from here, as with kubeadm, set keys-url";
                let url = self.discover().await.map_err(|cause| format!("{cause}. {advice}"))?;
                self.get(url).await?
            }
        };
        written.try_into()
    }

    /// Returns the address of its key set.
    async fn discover(&self) -> Result<Url, String> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        let address =
            format!("{}/.well-known/openid-configuration", self.source.issuer.trim_end_matches('/'));
        let found: Discovery =
            self.get(address.parse().map_err(|error| format!("{address}: {error}"))?).await?;
        if found.issuer != self.source.issuer {
            return Err(format!("it calls itself {}", text::excerpt(&found.issuer, 200)));
        }
        found
            .jwks_uri
            .parse()
            .ok()
            .filter(is_safe_for_keys)
            .ok_or_else(|| "its jwks_uri is not an https address".into())
    }

    async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T, String> {
        let failed = |error: reqwest::Error| format!("{url}: {}", Failure::root_cause(&error));
        let mut response = self
            .client(&url)
            .await?
            .build()
            .map_err(failed)?
            .get(url.clone())
            .send()
            .await
            .map_err(failed)?;
        if !response.status().is_success() {
            return Err(format!("{url} answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&piece);
            if body.len() > MOST_BYTES {
                return Err(format!("{url} sent more than 1 MiB"));
            }
        }
        parse(&body, &url)
    }

    async fn client(&self, url: &Url) -> Result<reqwest::ClientBuilder, String> {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        let builder = builder.user_agent(concat!("saltward/", env!("CARGO_PKG_VERSION")));
        let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
        Ok(match &self.source.ca_file {
            // Otherwise a host with no CA store could not even speak plain HTTP.
            _ if url.scheme() == "http" => builder.tls_certs_only([]),
            Some(path) => {
                let found = Certificate::from_pem_bundle(self.read(path).await?.as_bytes())
                    .ok()
                    .filter(|it| !it.is_empty());
                builder
                    .tls_certs_only(found.ok_or_else(|| format!("{} holds no certificate", path.display()))?)
            }
            None => builder,
        })
    }

    async fn read(&self, path: &Path) -> Result<String, String> {
        let own = path.to_owned();
        let text = self.files.run(move || text::read(&own)).await.map_err(|failure| failure.message)?;
        text.ok_or_else(|| format!("{} does not exist", path.display()))
    }
}

fn parse<T: DeserializeOwned>(json: &[u8], source: impl std::fmt::Display) -> Result<T, String> {
    serde_json::from_slice(json)
        .map_err(|error| format!("{source} cannot be read: {}", text::excerpt(&error.to_string(), 200)))
}
