//! The pods that Consul's catalog lists as running. This can only keep a token, never delete one.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use saltward_base::Result;
use serde::Deserialize;

use crate::Client;
use crate::client::{CONCURRENCY, Caller};

/// The pods behind service instances, as consul-k8s registers them.
#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub uids: HashSet<String>,
    /// Each is `namespace/name`.
    pub names: HashSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    service: Service,
    checks: Option<Vec<Check>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    meta: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
struct Check {
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "Status")]
    status: String,
}

impl Instance {
    /// Consul keeps a dead node's services for three days.
    fn is_on_a_dead_node(&self) -> bool {
        self.checks.iter().flatten().any(|check| check.id == "serfHealth" && check.status == "critical")
    }
}

impl Client {
    /// Without the right to read services and nodes, Consul leaves them out, and only later versions say so.
    pub(crate) async fn catalog(&self, caller: &Caller, services: BTreeSet<String>) -> Result<Catalog> {
        let asked = stream::iter(services).map(|service| self.instances(caller, service));
        let instances: Vec<Instance> = asked.buffer_unordered(CONCURRENCY).try_concat().await?;
        let mut catalog = Catalog::default();
        for instance in instances.into_iter().filter(|instance| !instance.is_on_a_dead_node()) {
            let meta = instance.service.meta.unwrap_or_default();
            catalog.uids.extend(meta.get("pod-uid").map(|uid| uid.to_lowercase()));
            if let Some((namespace, name)) = meta.get("k8s-namespace").zip(meta.get("pod-name")) {
                catalog.names.insert(format!("{namespace}/{name}"));
            }
        }
        Ok(catalog)
    }

    async fn instances(&self, caller: &Caller, service: String) -> Result<Vec<Instance>> {
        let answer = self.http.request(Method::GET, &["health", "service", &service], &caller.secret).await?;
        let rights = r#"service_prefix "" { policy = "read" } and node_prefix "" { policy = "read" }"#;
        answer.whole_list("read the catalog", rights)
    }
}
