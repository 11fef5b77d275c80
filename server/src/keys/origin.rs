//! How the machine behind a new key got in.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};

use crate::model::{Origin, Proven, Shown, Way};
use crate::policy::inventories;
use crate::registry::Context;

/// Adds what the key showed when it was held, which counts however an operator lets it in.
pub fn with_held(cx: &Context, id: &MinionId, key: KeyId, way: Option<Way>, shown: Shown) -> Result<Shown> {
    let hold = match way {
        Some(Way::Approval | Way::Admit | Way::Salt) => cx.hold(id, key)?,
        _ => None,
    };
    let held = hold.map(|hold| hold.shown).unwrap_or_default();
    Ok(Shown { proof: shown.proof.or(held.proof), tpm: shown.tpm.or(held.tpm) })
}

/// `known` is that of the same machine's last key.
pub fn of_new_key(
    known: Option<&Origin>,
    way: Option<Way>,
    proof: Option<Proven>,
    is_rotation: bool,
) -> Origin {
    let known = known.cloned().unwrap_or_default();
    let sightings = if is_rotation { known.sightings } else { inventories::disproved(&known.sightings) };
    Origin { way: way.or(known.way), proof: proof.map(|it| it.attested).or(known.proof), sightings }
}
