//! What a join rule makes of a proof's claims, once their signature has been checked.

use saltward_base::text;
use saltward_proto::MinionId;
use serde_json::Value;

use crate::model::{JoinRule, MinionClaims, select};

/// In bytes. It goes into the registry and the log.
const LONGEST_MACHINE: usize = 255;

/// What a proof comes with. Whatever is `None` is not checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ask<'a> {
    pub id: Option<&'a MinionId>,
    /// One for each of the server's pins. There are none if the connection has proved no key.
    pub audiences: Option<&'a [String]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub id: MinionId,
    pub machine: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Claim {
        pointer: String,
        found: Option<String>,
    },
    /// The rule's `id` or `machine` needs this claim.
    Lacks(String),
    UnfitId(String),
    UnfitMachine,
    OtherId(MinionId),
    OutsideGlob(MinionId),
    Audience,
}

/// Returns the minion that the proof is for, or `None` for a provisioner.
pub fn check(rule: &JoinRule, claims: &Value, ask: Ask) -> Result<Option<Named>, Mismatch> {
    for (pointer, allowed) in &rule.claims {
        let found = select(claims, pointer);
        if !found.as_ref().is_some_and(|found| allowed.contains(found)) {
            return Err(Mismatch::Claim { pointer: pointer.clone(), found });
        }
    }
    let named = rule.minion.as_ref().map(|minion| name(minion, claims)).transpose()?;
    let wanted = rule.audience.as_ref().map(std::slice::from_ref).or(ask.audiences);
    match named.as_ref().map(|it| &it.id).or(ask.id) {
        Some(id) if ask.id.is_some_and(|asked| asked != id) => Err(Mismatch::OtherId(id.clone())),
        Some(id) if rule.glob.as_ref().is_some_and(|glob| !glob.matches(id)) => {
            Err(Mismatch::OutsideGlob(id.clone()))
        }
        _ if wanted.is_some_and(|wanted| !has_audience(claims, wanted)) => Err(Mismatch::Audience),
        _ => Ok(named),
    }
}

fn name(minion: &MinionClaims, claims: &Value) -> Result<Named, Mismatch> {
    let lacks = |pointer: &str| Mismatch::Lacks(pointer.into());
    let (id, machine) = (minion.id.fill(claims).map_err(lacks)?, minion.machine.fill(claims).map_err(lacks)?);
    if !(1..=LONGEST_MACHINE).contains(&machine.len()) || machine.contains(text::is_treacherous) {
        return Err(Mismatch::UnfitMachine);
    }
    Ok(Named { id: MinionId::new_id(&id).map_err(|failure| Mismatch::UnfitId(failure.message))?, machine })
}

fn has_audience(claims: &Value, wanted: &[String]) -> bool {
    let found = &claims["aud"];
    found
        .as_array()
        .map_or(std::slice::from_ref(found), Vec::as_slice)
        .iter()
        .any(|one| wanted.iter().any(|it| one == it))
}

#[cfg(test)]
mod tests;
