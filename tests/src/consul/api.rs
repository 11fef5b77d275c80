//! Blocking requests to Consul and Kubernetes, which both take a bearer token and answer in JSON.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Certificate, Client, Method, RequestBuilder};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

/// Only a server that has hung takes this long.
const TIMEOUT: Duration = Duration::from_secs(120);

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub(super) struct Api {
    client: Client,
    pub url: String,
    pub admin_token: String,
}

impl Api {
    /// `authorities` is PEM.
    pub fn new(url: String, admin_token: String, authorities: &str) -> Self {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let authorities = Certificate::from_pem_bundle(authorities.as_bytes()).unwrap();
        let client =
            Client::builder().no_proxy().timeout(TIMEOUT).tls_certs_only(authorities).build().unwrap();
        Self { client, url, admin_token }
    }

    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.admin_token)
    }
}

async fn exchange(request: RequestBuilder) -> Result<Value, String> {
    let response = request.send().await.map_err(|error| format!("{error:?}"))?;
    let (status, url) = (response.status(), response.url().clone());
    let text = response.text().await.map_err(|error| format!("{error:?}"))?;
    if !status.is_success() {
        return Err(format!("{status} from {url}: {text}"));
    }
    Ok(serde_json::from_str(&text).unwrap_or_default())
}

pub(super) fn attempt(request: RequestBuilder) -> Result<Value, String> {
    RUNTIME.block_on(exchange(request))
}

#[track_caller]
pub(super) fn send(request: RequestBuilder) -> Value {
    attempt(request).unwrap()
}

/// Sends them all at once.
pub(super) fn send_all(requests: impl IntoIterator<Item = RequestBuilder>) -> Vec<Value> {
    RUNTIME.block_on(join_all(requests.into_iter().map(exchange))).into_iter().map(Result::unwrap).collect()
}
