//! Gathering what an enrolment's token, proof and TPM are each worth.

use saltward_base::{Failure, Result};
use saltward_proto::{KeyId, MinionId};

use crate::model::{Proven, TokenRecord};
use crate::policy::tokens::{self, Authority, EarlierKey};
use crate::registry::Context;

/// A proof that lets nobody in.
#[derive(Clone, Debug)]
pub struct Unproven {
    /// Whoever sent it learns nothing of the rules.
    pub told: Failure,
    /// For the log.
    pub detail: String,
}

/// `token` is `Some(None)` for a secret that the registry does not know.
pub(super) fn strongest(
    cx: &Context,
    id: &MinionId,
    token: Option<Option<&TokenRecord>>,
    proof: Option<&Result<Proven, Unproven>>,
    tpm: Option<KeyId>,
) -> Result<Authority> {
    let by_token = token.map(|token| of_token(cx, id, token)).transpose()?;
    let by_proof =
        proof.map(|it| it.as_ref().map_or(Ok(Authority::Unproven), |it| of_proof(cx, it))).transpose()?;
    let by_tpm = tpm.map_or(Ok(None), |tpm| of_tpm(cx, id, tpm))?;
    Ok(tokens::strongest([by_token, by_proof, by_tpm].into_iter().flatten()))
}

fn of_token(cx: &Context, id: &MinionId, token: Option<&TokenRecord>) -> Result<Authority> {
    let authority = tokens::authority(token, id, cx.now);
    match token {
        Some(token) if authority.is_a_token() && cx.is_from_backup(token.made)? => Ok(Authority::FromBackup),
        _ => Ok(authority),
    }
}

fn of_proof(cx: &Context, Proven { attested, pool }: &Proven) -> Result<Authority> {
    let rule = cx.settings.join.iter().find(|(name, _)| name.as_str() == attested.rule);
    let earlier =
        cx.latest_of_machine(&attested.machine)?.map(|it| EarlierKey { ended: it.end.map(|end| end.how) });
    Ok(Authority::Proof {
        pool: pool.clone(),
        names_key: rule.is_some_and(|(_, rule)| rule.audience.is_none()),
        earlier,
    })
}

fn of_tpm(cx: &Context, id: &MinionId, tpm: KeyId) -> Result<Option<Authority>> {
    let Some(binding) = cx.tpm(id)?.filter(|binding| binding.tpm == tpm) else { return Ok(None) };
    if cx.is_from_backup(binding.bound)? {
        return Ok(Some(Authority::FromBackup));
    }
    if cx.is_shared_tpm(id, tpm)? {
        return Ok(Some(Authority::SharedTpm));
    }
    Ok(Some(Authority::Tpm(
        binding.pool.or(cx.latest_incarnation(id)?.map(|last| last.pool)).unwrap_or_default(),
    )))
}
