//! One exchange with Consul: TLS, backing off, and failures that hold no secret.

use std::path::Path;
use std::time::Duration;

use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Identity, Method, StatusCode, Url};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::Secret;
use saltward_proto::pace::Backoff;
use serde::de::DeserializeOwned;

use crate::endpoint::{Endpoint, bad_config, read_file};
use crate::token::{Place, UUID_LENGTH, is_uuid};

/// How long Consul may take to accept a connection, and to finish an answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// How often a request is sent again while Consul says that it is busy.
const RETRIES: u32 = 7;

/// The longest pause before a retry, even if `Retry-After` asks for more.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff::between(Duration::from_millis(125), LONGEST_PAUSE).with_spread(0.2);

/// The most bytes in one answer. The token list has no pages, and this is some 400,000 tokens.
const MOST_BYTES: usize = 256 << 20;

/// From 1.11, Consul sets this if it has left out what the caller may not read.
const FILTERED: &str = "X-Consul-Results-Filtered-By-ACLs";

/// How many characters of an error page are quoted.
const MOST_QUOTED: usize = 200;

#[derive(Clone, Debug)]
pub(crate) struct Http {
    client: reqwest::Client,
    base: Url,
}

/// It has no `Debug`, because the body can hold SecretIDs.
pub(crate) struct Answer<'a> {
    pub status: StatusCode,
    body: Vec<u8>,
    retry_after: Option<Duration>,
    is_filtered: bool,
    caller: &'a Secret,
    base: &'a Url,
}

/// reqwest and kube both take their cryptography from the process's default.
pub(crate) fn choose_tls_provider() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
}

impl Http {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        choose_tls_provider();
        // A proxy or a redirect would carry the token to another host.
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REPLY_TIMEOUT)
            .user_agent(concat!("saltward/", env!("CARGO_PKG_VERSION")));
        if endpoint.url.scheme() == "http" {
            // Otherwise a host with no CA store could not even speak plain HTTP.
            builder = builder.tls_certs_only([]);
        } else if let Some(path) = &endpoint.ca_file {
            let authorities = Certificate::from_pem_bundle(read_file(path)?.as_bytes()).ok();
            let authorities = authorities.filter(|found| !found.is_empty());
            builder = builder.tls_certs_only(authorities.ok_or_else(|| not_pem(path, "a certificate"))?);
        }
        if let Some((certificate, key)) = &endpoint.identity_files {
            let pem = format!("{}\n{}", read_file(certificate)?, read_file(key)?);
            let wanted = format!("the key of a certificate in {}", certificate.display());
            builder =
                builder.identity(Identity::from_pem(pem.as_bytes()).map_err(|_| not_pem(key, &wanted))?);
        }
        let client = builder.build().map_err(|error| {
            bad_config(format_args!("cannot set up TLS for Consul: {}", Failure::root_cause(&error)))
                .next("Check ca-file, cert-file and key-file under [consul].")
        })?;
        Ok(Self { client, base: endpoint.url.clone() })
    }

    /// Asks for `path`, under `/v1`, in the name of `caller`.
    pub async fn request<'a>(
        &'a self,
        method: Method,
        path: &[&str],
        caller: &'a Secret,
    ) -> Result<Answer<'a>> {
        self.request_in(&Place::default(), method, path, caller).await
    }

    pub async fn request_in<'a>(
        &'a self,
        place: &Place,
        method: Method,
        path: &[&str],
        caller: &'a Secret,
    ) -> Result<Answer<'a>> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        // A server that is no longer the leader could otherwise answer with stale data.
        url.set_query((method == Method::GET).then_some("consistent"));
        for (key, name) in place.query() {
            url.query_pairs_mut().append_pair(key, name);
        }

        let (mut retries, mut backoff) = (0, BACKOFF);
        loop {
            let answer = self.request_once(method.clone(), url.clone(), caller).await?;
            if !answer.is_busy() || retries == RETRIES {
                return Ok(answer);
            }
            let pause = backoff.next_pause().max(answer.retry_after.unwrap_or_default()).min(LONGEST_PAUSE);
            tracing::debug!(status = answer.status.as_u16(), ?pause, "Consul is busy");
            tokio::time::sleep(pause).await;
            retries += 1;
        }
    }

    async fn request_once<'a>(&'a self, method: Method, url: Url, caller: &'a Secret) -> Result<Answer<'a>> {
        let mut token = HeaderValue::from_str(caller.expose()).map_err(|_| {
            bad_config("a Consul token holds a control character").next("Copy its SecretID again.")
        })?;
        token.set_sensitive(true);
        let request = self.client.request(method, url).header("X-Consul-Token", token);
        let mut response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let mut answer = Answer {
            status: response.status(),
            body: Vec::new(),
            retry_after: seconds.map(Duration::from_secs),
            is_filtered: response.headers().get(FILTERED).is_some_and(|value| value == "true"),
            caller,
            base: &self.base,
        };
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            if answer.body.len() + chunk.len() > MOST_BYTES {
                return Err(answer.bad_answer("it is larger than 256 MiB"));
            }
            answer.body.extend_from_slice(&chunk);
        }
        Ok(answer)
    }

    fn unreachable(&self, error: &reqwest::Error) -> Failure {
        let cause = Failure::root_cause(error);
        let next = if cause.to_lowercase().contains("certificate") {
            "Check ca-file, cert-file and key-file under [consul], and that Consul's certificate names this address."
        } else {
            "Check that Consul is running, and that its address and scheme are right."
        };
        Kind::Unreachable
            .because("consul-unreachable", format_args!("cannot reach Consul at {}: {cause}", self.base))
            .next(next)
    }
}

fn not_pem(path: &Path, wanted: &str) -> Failure {
    bad_config(format_args!("{} does not hold {wanted}", path.display())).next("It must be in PEM form.")
}

impl Answer<'_> {
    fn is_busy(&self) -> bool {
        matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
    }

    /// Whether Consul says that a token does not exist. It does not say which, if the request named two.
    pub fn is_unknown_token(&self) -> bool {
        let says = |words| String::from_utf8_lossy(&self.body).contains(words);
        matches!(self.status, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)
            && (says("ACL not found") || says("token does not exist"))
    }

    /// The body of a success. `action` completes "cannot …".
    pub fn json<T: DeserializeOwned>(&self, action: &str) -> Result<T> {
        if self.status != StatusCode::OK {
            return Err(self.refusal(action));
        }
        // The parser's own report can quote a value.
        serde_json::from_slice(&self.body).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            self.bad_answer(&format!("asked to {action}, it sent something unexpected at {place}"))
        })
    }

    /// A list from which Consul has left nothing out. That takes `rights`.
    pub fn whole_list<T: DeserializeOwned>(&self, action: &str, rights: &str) -> Result<Vec<T>> {
        let next = format!("saltward's token needs {rights}.");
        if self.status == StatusCode::FORBIDDEN && !self.is_unknown_token() {
            return Err(self.refusal(action).next(next));
        }
        let list: Option<_> = self.json(action)?;
        if self.is_filtered {
            let cause = format!("cannot {action}: Consul at {} filtered its answer by ACLs", self.base);
            return Err(Kind::Refused.because("consul-denied", cause).next(next));
        }
        Ok(list.unwrap_or_default())
    }

    pub fn bad_answer(&self, fault: &str) -> Failure {
        Kind::Failed
            .because("consul-bad-answer", format_args!("the answer from {} is unusable: {fault}", self.base))
            .next("Check that this is the address of Consul's HTTP API.")
    }

    fn refusal(&self, action: &str) -> Failure {
        let (kind, code, next) = match self.status {
            _ if self.is_unknown_token() => (
                Kind::Refused,
                "consul-token-invalid",
                "Consul does not know saltward's own token: it is wrong, expired or revoked. Give saltward a new one.",
            ),
            StatusCode::FORBIDDEN => (
                Kind::Refused,
                "consul-denied",
                "saltward's token needs acl = \"read\" to report, and acl = \"write\" to delete.",
            ),
            StatusCode::UNAUTHORIZED => (
                Kind::Refused,
                "consul-denied",
                "Check that ACLs are enabled and bootstrapped in this Consul.",
            ),
            status if self.is_busy() || status.is_server_error() => (
                Kind::Unreachable,
                "consul-unavailable",
                "Check that Consul has a leader and is not overloaded.",
            ),
            _ => (Kind::Failed, "consul-bad-answer", "Check that this is the address of Consul's HTTP API."),
        };
        let (base, status, quoted) = (self.base, self.status.as_u16(), self.quoted());
        kind.because(code, format_args!("cannot {action}: Consul at {base} answered {status} {quoted:?}"))
            .next(next)
    }

    /// The start of an error page, without anything that could be a secret: a proxy may echo the request.
    fn quoted(&self) -> String {
        let text = String::from_utf8_lossy(&self.body).replace(self.caller.expose(), "…");
        let (mut rest, mut quoted) = (text.trim(), String::new());
        for _ in 0..MOST_QUOTED {
            let (shown, length) = match rest.chars().next() {
                _ if rest.as_bytes().get(..UUID_LENGTH).is_some_and(is_uuid) => ('…', UUID_LENGTH),
                Some(next) => (next, next.len_utf8()),
                None => break,
            };
            quoted.push(shown);
            rest = &rest[length..];
        }
        quoted
    }
}
