//! Checking what comes in place of a secret. It may need the network, so it is done before the writer's turn.

mod algorithms;
mod issuers;
mod jwt;
mod key_set;
mod signed;
pub mod tpm;

use std::sync::Arc;

pub use issuers::Issuers;
pub use jwt::{Trial, try_rules};
use saltward_base::{Kind, text};
use saltward_proto::{KeyId, MinionId, Secret, proof};

use super::server::Server;
use crate::commands::authority::Unproven;
use crate::commands::provisioner::Provisioner;
use crate::model::{Attested, JoinRole, Proven};
use crate::policy::proofs::Ask;

/// `key` is the one that the connection has proved.
pub async fn of_minion(server: &Server, jwt: &Secret, id: &MinionId, key: KeyId) -> Result<Proven, Unproven> {
    let Trial { name, rule, result } = first_fit(server, jwt, JoinRole::Minion, Some(id), Some(key)).await?;
    let machine = result.ok().flatten().map(|named| named.machine).unwrap_or_default();
    Ok(Proven { attested: Arc::new(Attested { rule: name, machine }), pool: rule.pool })
}

/// A report names no `id`.
pub async fn of_provisioner(
    server: &Server,
    jwt: &Secret,
    id: Option<&MinionId>,
    key: Option<KeyId>,
) -> Result<Provisioner, Unproven> {
    let Trial { name, rule, .. } = first_fit(server, jwt, JoinRole::Provisioner, id, key).await?;
    Ok(Provisioner::by_rule(&name, &rule))
}

async fn first_fit(
    server: &Server,
    jwt: &Secret,
    role: JoinRole,
    id: Option<&MinionId>,
    key: Option<KeyId>,
) -> Result<Trial, Unproven> {
    let (settings, pins) = (server.settings(), server.deployment().contact.pins.clone());
    let audience = |&pin| key.map(|key| proof::audience(pin, id, key));
    let audiences: Vec<_> = pins.iter().filter_map(audience).collect();
    let rules = settings.join.iter().filter(|(_, rule)| rule.role() == role);
    let tried = try_rules(&server.issuers, rules, jwt, Ask { id, audiences: Some(&audiences) }).await;
    let mut trials = tried.map_err(|fault| unproven(&[(None, &fault)], id))?;
    match trials.iter().position(|trial| trial.result.is_ok()) {
        Some(fit) => Ok(trials.swap_remove(fit)),
        None => {
            let faults =
                trials.iter().filter_map(|it| Some((Some(it.name.as_str()), it.result.as_ref().err()?)));
            Err(unproven(&Vec::from_iter(faults), id))
        }
    }
}

/// Each fault is that of a rule, or of the proof as a whole.
fn unproven(faults: &[(Option<&str>, &jwt::Fault)], id: Option<&MinionId>) -> Unproven {
    let line = |(rule, fault): &(Option<&str>, &jwt::Fault)| match rule {
        Some(rule) => format!("join rule {rule}: {}", fault.detail),
        None => fault.detail.clone(),
    };
    let detail = format!("its proof is refused: {}", text::first_few(faults.iter().map(line)));
    let told = if faults.iter().any(|(_, fault)| fault.may_pass) {
        Kind::Unreachable
            .because("issuer-down", "the server cannot get the keys of this proof's issuer")
            .next("Try again. On the master, saltward status says why.")
    } else {
        let cause = faults
            .iter()
            .find(|(_, fault)| fault.is_own)
            .map_or("it fits no join rule", |(_, it)| &it.detail);
        let log = id.map_or_else(|| "saltward log --event refused".into(), |id| id.command("log", ""));
        Kind::Refused
            .because("proof-refused", format_args!("the proof is refused: {cause}"))
            .next(format_args!("To see why, run on the master: {log}"))
    };
    Unproven { told, detail }
}
