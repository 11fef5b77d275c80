//! What a secret is worth.

use saltward_proto::{MinionId, PoolName, TokenKind};

use crate::model::{Now, Seq, TokenRecord, TokenState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Authority {
    None,
    Grant { pool: PoolName, by_provisioner: bool, made: Seq },
    Pool(PoolName),
    Invalid(TokenFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenFault {
    Unknown,
    Spent,
    Expired,
    Revoked,
    OtherId,
    OtherPurpose,
}

impl Authority {
    /// The pool of a valid token.
    pub fn pool(&self) -> Option<&PoolName> {
        match self {
            Self::Grant { pool, .. } | Self::Pool(pool) => Some(pool),
            Self::None | Self::Invalid(_) => None,
        }
    }
}

/// What a secret allows for enrolling `id`. `token` is what the registry has for that secret.
pub fn authority(token: Option<&TokenRecord>, id: &MinionId, now: Now) -> Authority {
    match check(token, id, now) {
        Ok(token) if token.kind == TokenKind::Grant => Authority::Grant {
            pool: token.pool.clone(),
            by_provisioner: token.parent.is_some(),
            made: token.made,
        },
        Ok(token) if token.kind == TokenKind::Pool => Authority::Pool(token.pool.clone()),
        Ok(_) => Authority::Invalid(TokenFault::OtherPurpose),
        Err(fault) => Authority::Invalid(fault),
    }
}

/// The provisioner credential, if it may make grants for `id` and retire it.
pub fn credential<'a>(
    token: Option<&'a TokenRecord>,
    id: &MinionId,
    now: Now,
) -> Result<&'a TokenRecord, TokenFault> {
    Some(check(token, id, now)?)
        .filter(|token| token.kind == TokenKind::Provisioner)
        .ok_or(TokenFault::OtherPurpose)
}

fn check<'a>(token: Option<&'a TokenRecord>, id: &MinionId, now: Now) -> Result<&'a TokenRecord, TokenFault> {
    let token = token.ok_or(TokenFault::Unknown)?;
    let covers_id =
        token.minion.as_ref() == Some(id) || token.glob.as_ref().is_some_and(|glob| glob.matches(id));
    match state(token, now) {
        TokenState::Valid if covers_id => Ok(token),
        TokenState::Valid => Err(TokenFault::OtherId),
        TokenState::Spent => Err(TokenFault::Spent),
        TokenState::Expired => Err(TokenFault::Expired),
        TokenState::Revoked => Err(TokenFault::Revoked),
    }
}

pub fn state(token: &TokenRecord, now: Now) -> TokenState {
    if token.revoked {
        TokenState::Revoked
    } else if token.max_uses.is_some_and(|most| token.uses >= most) {
        TokenState::Spent
    } else if token.expires.is_some_and(|end| now.has_reached(end)) {
        TokenState::Expired
    } else {
        TokenState::Valid
    }
}
