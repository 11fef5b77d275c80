//! How a machine got in, and what its platform last said.

use saltward_base::Result;
use saltward_base::text::{first_few, name_of};
use saltward_proto::{KeyId, MinionId};

use super::evidence::relative;
use crate::api::{Joined, Platform, TpmRow};
use crate::model::{Origin, Sightings, TpmBinding, Way};
use crate::policy::inventories::Inventories;
use crate::registry::Context;

pub(super) fn joined(Origin { way, proof, .. }: &Origin) -> Joined {
    let (rule, machine) = proof.as_ref().map(|it| (it.rule.clone(), it.machine.clone())).unzip();
    Joined { by: *way, rule, machine }
}

pub(super) fn platform(inventories: &Inventories, sightings: &Sightings) -> Option<Box<Platform>> {
    let it = inventories.foremost(sightings)?;
    Some(Box::new(Platform {
        inventory: it.inventory.clone(),
        machine: it.machine.clone(),
        state: it.state,
        since: it.since,
        missing: it.missing_since.is_some(),
        stale: inventories.is_stale(it),
    }))
}

/// Completes "it joined …". Empty if nothing is known.
pub fn describe_joined(Joined { by, rule, machine }: &Joined) -> String {
    let way = by.map(|way| match way {
        Way::Grant => "with a grant",
        Way::PoolToken => "with a pool token",
        Way::Proof => "by its platform's proof",
        Way::Tpm => "by its TPM",
        Way::Approval => "by an operator's approval",
        Way::Admit => "by admit, with no agent",
        Way::Salt => "through Salt",
    });
    let proof = rule
        .as_ref()
        .zip(machine.as_ref())
        .map(|(rule, machine)| format!("machine {machine} by the join rule {rule}"));
    Vec::from_iter(way.map(String::from).into_iter().chain(proof)).join("; ")
}

pub fn describe_platform(Platform { inventory, machine, state, since, missing, stale }: &Platform) -> String {
    let missing = if *missing { "; absent from its last report" } else { "" };
    let stale = if *stale { "; that has had no good report lately" } else { "" };
    format!(
        "{} since {}, as {machine} in the inventory {inventory}{missing}{stale}",
        name_of(state),
        relative(*since)
    )
}

/// What else binding `tpm` to `id` will do. It follows that TPM's hash in a sentence.
pub fn effects_of_binding(cx: &Context, id: &MinionId, tpm: KeyId) -> Result<String> {
    let old = cx.tpm(id)?.map(|old| old.tpm).filter(|&old| old != tpm);
    let displaced = old.map(|old| format!(", in place of {old:.16}…"));
    let others = cx.ids_with_tpm(id, tpm)?;
    let shared = (!others.is_empty()).then(|| {
        let named =
            if others.iter().all(|it| cx.may_see(it)) { first_few(&others) } else { "another id".into() };
        format!("; that TPM is bound to {named} too, and vouches for no id while another has a key")
    });
    Ok(displaced.into_iter().chain(shared).collect())
}

pub fn tpms(cx: &Context) -> Result<Vec<TpmRow>> {
    let row = |TpmBinding { minion, tpm, pool, bound_at, .. }| TpmRow { id: minion, tpm, pool, bound_at };
    Ok(cx.tpms()?.into_iter().filter(|it| cx.may_see(&it.minion)).map(row).collect())
}
