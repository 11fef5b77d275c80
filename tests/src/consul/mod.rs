//! Real Consul, etcd and kube-apiserver, with tokens made by real logins.
//!
//! Starting them takes seconds, so tests share one [`Lab`]. Each keeps to its own [`Realm`].

mod api;
mod kubernetes;
mod realm;
mod server;

use std::path::PathBuf;
use std::sync::OnceLock;

pub use kubernetes::{Etcd, Kubernetes};
pub use realm::{Realm, Token};
pub use server::Consul;

use crate::{Sandbox, skip};

pub struct Lab {
    pub consul: Consul,
    pub kubernetes: Kubernetes,
    pub etcd: Etcd,
}

impl Lab {
    /// `None` means that the calling test is skipped. The servers end with the process.
    #[track_caller]
    pub fn shared() -> Option<&'static Self> {
        static LAB: OnceLock<Lab> = OnceLock::new();
        is_installed().then(|| LAB.get_or_init(Self::start))
    }

    fn start() -> Self {
        let sandbox = Sandbox::default();
        let etcd = Etcd::start(&sandbox);
        let kubernetes = Kubernetes::start(&etcd);
        kubernetes.create_namespace("bystanders");
        kubernetes.create_pod("bystanders", "idle", "app: idle");
        Self { consul: Consul::start(&sandbox), kubernetes, etcd }
    }

    pub fn realm(&self, name: &str) -> Realm<'_> {
        Realm::new(&self.consul, &self.kubernetes, name)
    }
}

/// If not, the calling test is skipped.
#[track_caller]
pub fn is_installed() -> bool {
    let is_there = installed("kube-apiserver").exists();
    if !is_there {
        skip("Consul and Kubernetes are missing; tests/bin/install-conda installs them with micromamba");
    }
    is_there
}

pub fn installed(program: &str) -> PathBuf {
    crate::tool("consul", program)
}

/// The first example in `language` in the manual, so that the rights it grants are the ones tested.
fn documented(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../../docs/consul.md").split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

fn random_uuid() -> String {
    crate::files::read("/proc/sys/kernel/random/uuid".as_ref()).trim().to_owned()
}
