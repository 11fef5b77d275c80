//! A sweep: look, wait, look again, and delete what was an orphan both times.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroUsize;

use jiff::Timestamp;
use saltward_base::text::{count, name_of, printable};
use saltward_base::{Failure, Kind, Result};

use crate::catalog::Catalog;
use crate::cluster::Interaction;
use crate::endpoint::bad_config;
use crate::login::Owner;
use crate::pods::ApiServer;
use crate::rules::{Facts, judge};
use crate::token::Token;
use crate::{Accessor, Client, Finding, Outcome, Reason, Report, Settings, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Looks once, and deletes nothing.
    DryRun,
    /// With a cap, the oldest orphans go first. In an unattended sweep, a doubt about the cluster is an
    /// error.
    Delete { cap: Option<NonZeroUsize>, unattended: bool },
}

/// Judges every token, and keeps those that are `claimed` whatever their pods say. Progress goes to the log.
///
/// An `Err` means that nothing was deleted. Deletions that fail are in the report.
pub async fn sweep<F>(settings: &Settings, mode: Mode, claimed: impl Fn() -> F) -> Result<Report>
where
    F: Future<Output = Result<BTreeSet<Accessor>>>,
{
    if settings.auth_methods.values().all(|method| method.cluster.is_none()) {
        return Err(bad_config("there is nothing to sweep: no auth method has a cluster")
            .next("Set kubeconfig, or in-cluster = true, under [consul.auth-methods.NAME]."));
    }
    let client = Client::open(settings).await?;
    let unattended = matches!(mode, Mode::Delete { unattended: true, .. });
    let interaction = if unattended { Interaction::Never } else { Interaction::of_this_process() };
    let first = look(&client, settings, interaction, &claimed().await?).await?;
    check_methods(settings, &first, unattended)?;
    let suspects: BTreeSet<_> =
        first.iter().filter(|it| is_orphan(it)).map(|it| it.accessor.clone()).collect();
    let cap = match mode {
        Mode::Delete { cap, .. } if !suspects.is_empty() => cap,
        _ => return Ok(Report::new(first, mode == Mode::DryRun, None)),
    };

    tracing::info!("found {}; looking again in {}", count(suspects.len(), "orphan"), settings.confirm_after);
    tokio::time::sleep(settings.confirm_after.0).await;
    let mut findings = look(&client, settings, interaction, &claimed().await?).await?;
    // Once more, since a look takes time and a machine can claim a token at any moment.
    let claimed = claimed().await?;
    for finding in findings.iter_mut().filter(|finding| is_orphan(finding)) {
        if claimed.contains(&finding.accessor) {
            finding.reason = Reason::Claimed;
        } else if !suspects.contains(&finding.accessor) {
            finding.reason = Reason::SeenOnce;
        }
        finding.verdict = finding.reason.verdict();
    }
    let error = delete(&client, &mut findings, cap).await;
    Ok(Report::new(findings, false, error))
}

/// Looks for the signs of a mistyped auth method, and of a kubeconfig for another cluster.
fn check_methods(settings: &Settings, findings: &[Finding], unattended: bool) -> Result<()> {
    for name in settings.auth_methods.keys() {
        let tokens = findings.iter().filter(|finding| finding.auth_method.as_ref() == Some(name));
        let (reasons, name): (BTreeSet<_>, _) =
            (tokens.map(|finding| finding.reason).collect(), printable(name));
        if reasons.is_empty() {
            tracing::warn!("no token was made by the auth method {name}; is that its name?");
        } else if looks_like_another_cluster(&reasons) {
            let doubt = Kind::Config
                .because(
                    "wrong-cluster",
                    format_args!("no token of the auth method {name} belongs to a pod of its cluster"),
                )
                .next("Check that it is the right cluster. If so, sweep by hand.");
            if unattended {
                return Err(doubt);
            }
            tracing::warn!("{}; is it the right cluster?", doubt.message);
        }
    }
    Ok(())
}

/// In the right cluster, the pods that exist have tokens too.
fn looks_like_another_cluster(reasons: &BTreeSet<Reason>) -> bool {
    let has = |reason| reasons.contains(&reason);
    let only_old_components = has(Reason::OlderThanComponent) && !has(Reason::ComponentHasOlderPod);
    !has(Reason::PodExists) && (has(Reason::PodGone) || has(Reason::PodReplaced) || only_old_components)
}

fn is_orphan(finding: &Finding) -> bool {
    finding.verdict == Verdict::Orphan
}

async fn look(
    client: &Client,
    settings: &Settings,
    interaction: Interaction,
    spared: &BTreeSet<Accessor>,
) -> Result<Vec<Finding>> {
    let (now, caller) = (Timestamp::now(), client.caller().await?);
    // Tokens come first: a pod list that is older than a token could lack its pod.
    let tokens = client.tokens(&caller).await?;
    tracing::info!("Consul has {}", count(tokens.len(), "token"));
    let mut pods = BTreeMap::new();
    for (name, method) in &settings.auth_methods {
        let Some(cluster) = &method.cluster else { continue };
        let found = ApiServer::of(name, cluster, interaction).await?.pods(&method.components).await?;
        tracing::info!(
            "the cluster of auth method {} has {}",
            printable(name),
            count(found.uids.len(), "pod")
        );
        pods.insert(name.as_str(), found);
    }

    let tokens: Vec<_> = tokens.into_iter().map(|token| (Owner::of(&token.description), token)).collect();
    let facts =
        Facts { settings, now, own: &caller.accessor, spared, pods: &pods, catalog: &Catalog::default() };
    let mut services = BTreeSet::new();
    for (owner, token) in &tokens {
        if matches!(owner, Owner::Pod { .. }) && judge(token, owner, &facts).verdict() == Verdict::Orphan {
            services.extend(token.services.iter().cloned());
        }
    }
    let facts = Facts { catalog: &client.catalog(&caller, services).await?, ..facts };
    Ok(tokens.into_iter().map(|(owner, token)| finding(token, &owner, &facts)).collect())
}

fn finding(token: Token, owner: &Owner, facts: &Facts) -> Finding {
    let reason = judge(&token, owner, facts);
    Finding {
        accessor: token.accessor,
        auth_method: token.auth_method,
        owner: (*owner != Owner::Unknown).then(|| owner.to_string()),
        created: token.created,
        verdict: reason.verdict(),
        reason,
        outcome: None,
    }
}

/// Gives each orphan its outcome, and returns the first failure.
async fn delete(client: &Client, findings: &mut [Finding], cap: Option<NonZeroUsize>) -> Option<Failure> {
    findings.sort_by_key(|finding| finding.created);
    let (mut to_delete, mut orphans) = (Vec::new(), HashMap::new());
    for finding in findings.iter_mut().filter(|finding| is_orphan(finding)) {
        finding.outcome = Some(Outcome::Deferred);
        to_delete.push(finding.accessor.clone());
        orphans.insert(finding.accessor.clone(), finding);
    }
    to_delete.truncate(cap.map_or(usize::MAX, NonZeroUsize::get));

    let (mut deleted, mut error) = (0, None);
    let on_result = |accessor: &Accessor, result: Result<()>| {
        let Some(finding) = orphans.get_mut(accessor) else { return };
        finding.outcome = Some(if result.is_ok() { Outcome::Deleted } else { Outcome::Failed });
        if let Err(failure) = result {
            error.get_or_insert(failure);
            return;
        }
        deleted += 1;
        tracing::info!(
            %accessor,
            auth_method = finding.auth_method,
            owner = finding.owner,
            reason = name_of(&finding.reason),
            "deleted Consul token {deleted} of {}",
            to_delete.len()
        );
    };
    client.delete_each(&to_delete, on_result).await;
    error
}
