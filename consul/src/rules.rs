//! Which tokens are orphans. Facts and the time go in, a reason comes out; there is no I/O and no clock.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::catalog::Catalog;
use crate::login::Owner;
use crate::pods::Pods;
use crate::token::Token;
use crate::{Accessor, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Keep,
    /// Kept as well.
    Undecided,
    Orphan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    OwnToken,
    NotALogin,
    MethodNotListed,
    Claimed,
    PodExists,
    TooYoung,
    InCatalog,
    SeenOnce,
    NoCluster,
    NoOwner,
    GarbledPod,
    Gateway,
    NoCreateTime,
    WithinClockMargin,
    ComponentNotListed,
    ComponentHasNoPods,
    ComponentHasOlderPod,
    PodGone,
    PodReplaced,
    OlderThanComponent,
}

impl Reason {
    pub fn verdict(self) -> Verdict {
        self.meaning().0
    }

    pub fn sentence(self) -> &'static str {
        self.meaning().1
    }

    fn meaning(self) -> (Verdict, &'static str) {
        use Verdict::{Keep, Orphan, Undecided};
        match self {
            Self::OwnToken => (Keep, "it is saltward's own token"),
            Self::NotALogin => (Keep, "no login made it"),
            Self::MethodNotListed => (Keep, "its auth method is not listed in the settings"),
            Self::Claimed => (Keep, "it is bound to a machine"),
            Self::PodExists => (Keep, "its pod exists"),
            Self::TooYoung => (Keep, "it is younger than min-age"),
            Self::InCatalog => (Keep, "its pod is gone, but Consul's catalog still lists it"),
            Self::SeenOnce => (Keep, "only the second look found it an orphan"),
            Self::NoCluster => (Undecided, "its auth method has no cluster in the settings"),
            Self::NoOwner => (Undecided, "its login named no pod"),
            Self::GarbledPod => (Undecided, "its login gave an empty or impossible pod name or uid"),
            Self::Gateway => (Undecided, "it belongs to a Gateway, not to a pod"),
            Self::NoCreateTime => (Undecided, "Consul does not say when it was made"),
            Self::WithinClockMargin => (Undecided, "it is older than the pod, but within clock-margin"),
            Self::ComponentNotListed => (Undecided, "it names only a component, which is not in components"),
            Self::ComponentHasNoPods => (Undecided, "no pod matches its component's selector"),
            Self::ComponentHasOlderPod => (Undecided, "a pod of its component is old enough to own it"),
            Self::PodGone => (Orphan, "its pod is gone"),
            Self::PodReplaced => (Orphan, "the pod of that name is newer than the token"),
            Self::OlderThanComponent => (Orphan, "it is older than every pod of its component"),
        }
    }
}

pub(crate) struct Facts<'a> {
    pub settings: &'a Settings,
    /// Just before the tokens were listed.
    pub now: Timestamp,
    pub own: &'a Accessor,
    pub spared: &'a BTreeSet<Accessor>,
    /// The pods of each auth method that has a cluster, listed after the tokens.
    pub pods: &'a BTreeMap<&'a str, Pods>,
    pub catalog: &'a Catalog,
}

pub(crate) fn judge(token: &Token, owner: &Owner, facts: &Facts) -> Reason {
    let method = match token.auth_method.as_deref() {
        _ if token.accessor == *facts.own => return Reason::OwnToken,
        None => return Reason::NotALogin,
        Some(method) if !facts.settings.lists(method) => return Reason::MethodNotListed,
        Some(_) if facts.spared.contains(&token.accessor) => return Reason::Claimed,
        Some(method) => method,
    };
    let Some(pods) = facts.pods.get(method) else { return Reason::NoCluster };
    let Some(created) = token.created else { return Reason::NoCreateTime };
    match by_pods(owner, created, pods, facts.settings.clock_margin.0) {
        reason if reason.verdict() != Verdict::Orphan => reason,
        _ if !precedes(created, facts.now, facts.settings.min_age.0) => Reason::TooYoung,
        _ if is_in_catalog(owner, pods, facts.catalog) => Reason::InCatalog,
        reason => reason,
    }
}

fn by_pods(owner: &Owner, created: Timestamp, pods: &Pods, margin: Duration) -> Reason {
    // A token cannot be older than its pod, but the two times come from different clocks.
    let against = |pod, if_older, if_newer| match pod {
        pod if precedes(created, pod, margin) => if_older,
        pod if created < pod => Reason::WithinClockMargin,
        _ => if_newer,
    };
    match owner {
        Owner::Pod { uid: Some(uid), .. } if pods.uids.contains(uid) => Reason::PodExists,
        Owner::Pod { uid: Some(_), .. } => Reason::PodGone,
        Owner::Pod { name, uid: None } => match pods.created.get(name) {
            Some(&pod) => against(pod, Reason::PodReplaced, Reason::PodExists),
            None => Reason::PodGone,
        },
        Owner::Component(component) => match pods.oldest.get(component) {
            Some(&Some(pod)) => against(pod, Reason::OlderThanComponent, Reason::ComponentHasOlderPod),
            Some(None) => Reason::ComponentHasNoPods,
            None => Reason::ComponentNotListed,
        },
        Owner::Gateway(_) => Reason::Gateway,
        Owner::Garbled(_) => Reason::GarbledPod,
        Owner::Unknown => Reason::NoOwner,
    }
}

/// Where a successor has taken the name, the catalog's entry under that name is the successor's.
fn is_in_catalog(owner: &Owner, pods: &Pods, catalog: &Catalog) -> bool {
    let Owner::Pod { name, uid } = owner else { return false };
    uid.as_ref().is_some_and(|uid| catalog.uids.contains(uid))
        || (catalog.names.contains(name) && !pods.created.contains_key(name))
}

/// Whether `earlier` is before `later` by more than `gap`.
fn precedes(earlier: Timestamp, later: Timestamp, gap: Duration) -> bool {
    Duration::try_from(earlier.duration_until(later)).is_ok_and(|between| between > gap)
}
