//! The `[consul]` table. `docs/consul.md` explains each setting.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use saltward_base::span::{Limit, Span};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub(crate) address: Option<String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) token_file: Option<PathBuf>,
    #[serde(deserialize_with = "at_least_a_second")]
    pub sweep_every: Option<Duration>,
    /// How many tokens one scheduled sweep may delete.
    pub most_per_sweep: NonZeroUsize,
    pub(crate) min_age: Span,
    pub(crate) confirm_after: Span,
    pub(crate) clock_margin: Span,
    pub(crate) auth_methods: BTreeMap<String, AuthMethod>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            token_file: None,
            sweep_every: None,
            most_per_sweep: const { NonZeroUsize::new(200).unwrap() },
            min_age: Span::seconds(600),
            confirm_after: Span::seconds(60),
            clock_margin: Span::seconds(300),
            auth_methods: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Whether tokens of this auth method may ever be deleted.
    pub fn lists(&self, method: &str) -> bool {
        self.auth_methods.contains_key(method)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "WrittenMethod")]
pub(crate) struct AuthMethod {
    /// Without one, the method's tokens are never swept.
    pub cluster: Option<Cluster>,
    /// The label selector for the pods of each component whose bare tokens may be swept.
    pub components: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cluster {
    Kubeconfig {
        path: PathBuf,
        context: Option<String>,
    },
    /// The cluster that this process runs in.
    Own,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct WrittenMethod {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    in_cluster: bool,
    components: BTreeMap<String, String>,
}

impl TryFrom<WrittenMethod> for AuthMethod {
    type Error = &'static str;

    fn try_from(written: WrittenMethod) -> Result<Self, Self::Error> {
        let WrittenMethod { kubeconfig, context, in_cluster, components } = written;
        let cluster = match kubeconfig {
            Some(_) if in_cluster => return Err("set kubeconfig or in-cluster, not both"),
            Some(path) => Some(Cluster::Kubeconfig { path, context }),
            None if context.is_some() => return Err("context needs kubeconfig"),
            None => in_cluster.then_some(Cluster::Own),
        };
        if cluster.is_none() && !components.is_empty() {
            return Err("components needs kubeconfig or in-cluster");
        }
        if components.values().any(|selector| selector.trim().is_empty()) {
            return Err("each of the components needs a label selector, such as \"app=consul\"");
        }
        Ok(Self { cluster, components })
    }
}

fn at_least_a_second<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    match Limit::deserialize(deserializer)?.0 {
        Some(pause) if pause < Duration::from_secs(1) => {
            Err(serde::de::Error::custom(format_args!("{} is too short: the least is 1s", Span(pause))))
        }
        pause => Ok(pause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> saltward_base::Result<Settings> {
        saltward_base::settings::parse(text, "server.toml".as_ref())
    }

    #[test]
    fn a_method_is_listed_without_a_cluster_and_nothing_is_scheduled() {
        let settings = parse("[auth-methods.vms]").unwrap();
        assert!(settings.lists("vms") && !settings.lists("k8s") && !settings.lists(""));
        assert_eq!((&settings.auth_methods["vms"].cluster, settings.sweep_every), (&None, None));
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        for (text, named) in [
            ("sweep-every = '0s'", "too short"),
            ("most-per-sweep = 0", "nonzero"),
            ("token = 'x'", "unknown field"),
            ("[auth-methods.a]\nkubeconfig = 'k'\nin-cluster = true", "not both"),
            ("[auth-methods.a]\ncontext = 'qa'", "needs kubeconfig"),
            ("[auth-methods.a]\ncomponents = { client = 'a=b' }", "needs kubeconfig"),
            ("[auth-methods.a]\nin-cluster = true\ncomponents = { client = ' ' }", "label selector"),
        ] {
            let message = parse(text).unwrap_err().message;
            assert!(message.contains(named), "{message}");
        }
    }
}
