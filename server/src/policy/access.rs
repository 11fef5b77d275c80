//! What each operator may do. The command line, the API and the page all ask here.

use saltward_proto::{MinionId, TokenKind};

use super::silence::Spared;
use super::tokens::{self, TokenFault};
use crate::api::{Order, Scope, Selection, Target};
use crate::model::{Access, Need, Now, Operator, Reach, Role, TokenRecord, TokenState};

/// A key that is named by fewer hex digits could be one that a stranger has made to match.
pub const FEWEST_DIGITS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    NeedsRole(Role),
    NeedsWholeFleet,
    OnlyOnMaster,
    /// The same whether or not there is such an id.
    OutOfReach,
    NeedsFingerprint,
    ShortFingerprint,
    WiderToken,
    LongerToken,
    /// Its members could log in to machines that are out of reach.
    SharedPool,
    /// A ban would remove the key from an id that is out of reach too.
    SharedKey,
    /// The TPM would stop vouching for an id that is out of reach.
    SharedTpm,
    HolderProtected,
    HolderAlive,
    HolderInDoubt,
}

/// Whose `token` is, and what it allows.
pub fn of_credential(token: Option<TokenRecord>, now: Now) -> Result<(Operator, Access), TokenFault> {
    let token = token.ok_or(TokenFault::Unknown)?;
    let state = tokens::state(&token, now);
    let operator = token.operator.ok_or(TokenFault::OtherPurpose)?;
    let (role, reach, credential) = (operator.role, Reach::of(token.glob), Some(token.id));
    match state {
        TokenState::Valid => {
            Ok((operator, Access { role, reach, credential, expires: token.expires, is_on_master: false }))
        }
        TokenState::Expired => Err(TokenFault::Expired),
        TokenState::Revoked | TokenState::Spent => Err(TokenFault::Revoked),
    }
}

pub fn check(access: &Access, need: Need) -> Result<(), Denial> {
    match need {
        Need::Master if !access.is_on_master => Err(Denial::OnlyOnMaster),
        Need::Role(role) | Need::WholeFleet(role) if access.role < role => Err(Denial::NeedsRole(role)),
        Need::WholeFleet(_) if !access.reach.is_whole() => Err(Denial::NeedsWholeFleet),
        _ => Ok(()),
    }
}

pub fn check_id(access: &Access, id: &MinionId) -> Result<(), Denial> {
    if access.reach.has(id) { Ok(()) } else { Err(Denial::OutOfReach) }
}

/// For an order whose route they may use. One for many ids is not refused, but kept to those in reach.
pub fn check_order(access: &Access, order: &Order) -> Result<(), Denial> {
    let selection = match order {
        Order::Protect { selection, .. } | Order::Move { selection, .. } => Some(selection),
        Order::Rotate(it) | Order::CancelRotation(it) => it.selection.as_ref(),
        _ => None,
    };
    let id = if let Some(Selection::Id(id)) = selection { Some(id) } else { order.named() };
    let is_exact =
        |target: &Target| target.fingerprint.as_ref().is_some_and(|it| it.digits() >= FEWEST_DIGITS);
    id.map_or(Ok(()), |id| check_id(access, id))?;
    match order {
        Order::Approve(target) if access.role == Role::Admin => check_fingerprint(target),
        _ if access.role == Role::Admin => Ok(()),
        Order::Approve(target) | Order::Decline(target) if is_exact(target) => Ok(()),
        _ => Err(Denial::NeedsFingerprint),
    }
}

/// Refuses a fingerprint that is too short to vouch for a key that anyone may have sent.
pub fn check_fingerprint(target: &Target) -> Result<(), Denial> {
    match &target.fingerprint {
        Some(prefix) if prefix.digits() < FEWEST_DIGITS => Err(Denial::ShortFingerprint),
        _ => Ok(()),
    }
}

/// The id for which an approver approves or declines a key.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// Its file was overwritten or has vanished, or the masters disagree.
    pub is_in_doubt: bool,
    pub is_protected: bool,
    /// `None` if it is free, or the key is its holder's own.
    pub holder: Option<Displaced>,
}

#[derive(Clone, Copy, Debug)]
pub struct Displaced {
    pub spared: Option<Spared>,
    pub has_failed_ping: bool,
}

/// An approver takes a key only from a machine that `prune` could take it from.
pub fn check_approver(is_approval: bool, id: Occupancy) -> Result<(), Denial> {
    match id.holder {
        _ if id.is_in_doubt => Err(Denial::HolderInDoubt),
        _ if !is_approval => Ok(()),
        _ if id.is_protected => Err(Denial::HolderProtected),
        None | Some(Displaced { spared: None, has_failed_ping: true }) => Ok(()),
        Some(_) => Err(Denial::HolderAlive),
    }
}

pub fn check_new_token(access: &Access, scope: &Scope) -> Result<(), Denial> {
    match scope {
        Scope::Operator(..) => check(access, Need::Master),
        Scope::Grant(id) => check_id(access, id),
        Scope::Pool { glob, .. } | Scope::Provisioner(glob) if !access.reach.covers(glob) => {
            Err(Denial::WiderToken)
        }
        _ => Ok(()),
    }
}

/// Whether a token that expires at `end` would outlast the credential.
pub fn outlasts(end: Option<Now>, access: &Access) -> bool {
    access.expires.is_some_and(|own| end.is_none_or(|end| end.wall > own.wall))
}

/// They know only of tokens that they could have made, had they the role.
pub fn knows_of(access: &Access, token: &TokenRecord) -> bool {
    (access.is_on_master || token.kind != TokenKind::Operator)
        && token.minion.as_ref().is_none_or(|id| access.reach.has(id))
        && token.glob.as_ref().is_none_or(|glob| access.reach.covers(glob))
}

#[cfg(test)]
mod tests;
