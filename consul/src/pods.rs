//! The pods that exist, from Kubernetes' API server.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use kube::api::ListParams;
use saltward_base::{Failure, Kind, Result};
use serde::Deserialize;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::cluster::{Interaction, connect};
use crate::settings::Cluster;

/// How many pods are asked for at once, as kubectl does.
const PAGE: u32 = 500;

/// How long one page may take, with kube's own retries of 429 and 503.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// How many characters of the API server's complaint are quoted.
const MOST_QUOTED: usize = 300;

/// Every pod of one cluster, whatever its phase: one that is terminating may still use its token.
#[derive(Debug, Default)]
pub(crate) struct Pods {
    pub uids: HashSet<String>,
    /// When each `namespace/name` was created.
    pub created: HashMap<String, Timestamp>,
    /// For each component that the settings name, when its oldest pod was created, if it has one.
    pub oldest: BTreeMap<String, Option<Timestamp>>,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(rename = "continue")]
    next: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Pod,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pod {
    namespace: String,
    name: String,
    uid: String,
    creation_timestamp: Timestamp,
}

pub(crate) struct ApiServer {
    client: kube::Client,
    /// Its address, and the auth method that it is asked about.
    title: String,
}

impl ApiServer {
    pub async fn of(method: &str, cluster: &Cluster, interaction: Interaction) -> Result<Self> {
        let (client, address) = connect(method, cluster, interaction).await?;
        Ok(Self { client, title: format!("the API server of auth method {method} ({address})") })
    }

    /// `components` gives the label selector of each component.
    pub async fn pods(&self, components: &BTreeMap<String, String>) -> Result<Pods> {
        let mut pods = Pods::default();
        for pod in self.list(None).await? {
            pods.created.insert(format!("{}/{}", pod.namespace, pod.name), pod.creation_timestamp);
            pods.uids.insert(pod.uid.to_lowercase());
        }
        if pods.uids.is_empty() {
            return Err(Kind::Failed
                .because("no-pods", format_args!("{} lists no pods at all", self.title))
                .next("That would make every token an orphan. Check that it is the right cluster."));
        }
        for (component, selector) in components {
            let oldest = self.list(Some(selector)).await?.iter().map(|pod| pod.creation_timestamp).min();
            pods.oldest.insert(component.clone(), oldest);
        }
        Ok(pods)
    }

    /// With no resource version the pages are one current snapshot, never a lagging cache's.
    async fn list(&self, selector: Option<&str>) -> Result<Vec<Pod>> {
        let mut params = ListParams::default().limit(PAGE);
        params.label_selector = selector.map(str::to_owned);
        let mut pods = Vec::new();
        loop {
            let page = self.page(&params).await?;
            pods.extend(page.items.into_iter().flatten().map(|item| item.metadata));
            match page.metadata.next.filter(|next| !next.is_empty()) {
                None => return Ok(pods),
                next if next == params.continue_token => return Err(self.bad_answer("it repeats a page")),
                next => params.continue_token = next,
            }
        }
    }

    async fn page(&self, params: &ListParams) -> Result<Page> {
        let request = kube::core::Request::new("/api/v1/pods").list_metadata(params);
        let request = request.map_err(|error| self.bad_answer(&error.to_string()))?;
        // kube would log each failure a second time, and unescaped.
        let exchange = self.client.request_text(request).with_subscriber(NoSubscriber::default());
        match tokio::time::timeout(PAGE_TIMEOUT, exchange).await {
            Ok(Ok(text)) => serde_json::from_str(&text).map_err(|error| self.bad_answer(&error.to_string())),
            Ok(Err(kube::Error::Api(status))) => Err(self.refusal(status.code, &status.message)),
            Ok(Err(error)) => Err(self.unreachable(&Failure::root_cause(&error))),
            Err(_) => Err(self.unreachable("it gave no usable answer for a minute")),
        }
    }

    fn refusal(&self, status: u16, message: &str) -> Failure {
        let (kind, code, next) = match status {
            400 => (Kind::Config, "bad-config", "Check the label selectors in components."),
            401 => (Kind::Refused, "kubernetes-denied", "Renew the credentials that saltward has for it."),
            403 => (Kind::Refused, "kubernetes-denied", "saltward needs a ClusterRole that can list pods."),
            410 | 429 | 500.. => (Kind::Unreachable, "kubernetes-unavailable", "Try again later."),
            _ => (Kind::Failed, "kubernetes-bad-answer", "Check that this is an API server's address."),
        };
        let (title, quoted) = (&self.title, message.chars().take(MOST_QUOTED).collect::<String>());
        kind.because(code, format_args!("cannot list pods: {title} answered {status}: {quoted}")).next(next)
    }

    fn unreachable(&self, cause: &str) -> Failure {
        Kind::Unreachable
            .because("kubernetes-unreachable", format_args!("cannot reach {}: {cause}", self.title))
            .next("Check that it is running, and that kubectl can list pods with the same credentials.")
    }

    fn bad_answer(&self, fault: &str) -> Failure {
        Kind::Failed
            .because(
                "kubernetes-bad-answer",
                format_args!("the pod list of {} is unusable: {fault}", self.title),
            )
            .next("Check that this is an API server's address.")
    }
}
