//! A client for an auth method's cluster.
//!
//! kube reads files and runs plugins on whichever thread calls it, with no time limit, and again in the
//! middle of a request. So it is given only a finished token or certificate.

mod credentials;
mod plugin;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
pub(crate) use plugin::Interaction;
use saltward_base::{Failure, Result};
use tokio::runtime::Handle;

use crate::endpoint::bad_config;
use crate::errand::reading;
use crate::http::choose_tls_provider;
use crate::settings::Cluster;

/// Returns the client and its address.
pub(crate) async fn connect(
    method: &str,
    cluster: &Cluster,
    interaction: Interaction,
) -> Result<(kube::Client, String)> {
    open(cluster, interaction).await.map_err(|failure| Failure {
        message: format!("cannot use the cluster of auth method {method}: {}", failure.message),
        next: failure.next.or(Some(format!("Check the settings under [consul.auth-methods.{method}]."))),
        ..failure
    })
}

async fn open(cluster: &Cluster, interaction: Interaction) -> Result<(kube::Client, String)> {
    choose_tls_provider();
    let files = match cluster {
        Cluster::Kubeconfig { path, .. } => format!("{} or a file that it names", path.display()),
        Cluster::Own => "the pod's service account".to_owned(),
    };
    let cluster = cluster.clone();
    let mut config = reading(files.clone(), move || configure(&cluster)).await?;
    credentials::resolve(&mut config.auth_info, interaction).await?;
    // kube would read it again each minute. It is in `root_cert` too.
    config.root_cert_file = None;
    let address = config.cluster_url.to_string();
    let build = || kube::Client::try_from(config).map_err(|error| bad_config(Failure::root_cause(&error)));
    Ok((reading(files, build).await?, address))
}

fn configure(cluster: &Cluster) -> Result<kube::Config> {
    let Cluster::Kubeconfig { path, context } = cluster else {
        return kube::Config::incluster()
            .map_err(|error| bad_config(format_args!("this is not a pod: {error}")));
    };
    let explain = |error| match error {
        // The parser's report quotes lines, which may hold credentials.
        KubeconfigError::Parse(_) => bad_config(format_args!("{} is not a valid kubeconfig", path.display())),
        error => bad_config(error),
    };
    let file = Kubeconfig::read_from(path).map_err(explain)?;
    let names_a_proxy =
        file.clusters.iter().flat_map(|named| &named.cluster).any(|it| it.proxy_url.is_some());
    let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
    let mut config =
        Handle::current().block_on(kube::Config::from_custom_kubeconfig(file, &options)).map_err(explain)?;
    // kube takes HTTPS_PROXY from the environment too, and is built without the means to use it.
    config.proxy_url.take_if(|_| !names_a_proxy);
    Ok(config)
}
