//! What a secret, a proof or a TPM is worth.

use saltward_proto::{MinionId, PoolName, TokenKind};

use crate::model::{Ending, Now, Seq, TokenRecord, TokenState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Authority {
    None,
    Grant {
        pool: PoolName,
        by_provisioner: bool,
        made: Seq,
    },
    Pool(PoolName),
    /// A proof that does not name the key could have been stolen.
    Proof {
        pool: PoolName,
        names_key: bool,
        earlier: Option<EarlierKey>,
    },
    /// The id's own TPM.
    Tpm(PoolName),
    /// The same, but another id that has a key is bound to it too.
    SharedTpm,
    /// A token or a TPM that only a restored backup knows of. It may have been revoked since.
    FromBackup,
    Invalid(TokenFault),
    /// No join rule takes its proof.
    Unproven,
}

/// The latest key of the machine that a proof names, under any id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EarlierKey {
    pub ended: Option<Ending>,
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
    /// The pool of one that is valid.
    pub fn pool(&self) -> Option<&PoolName> {
        match self {
            Self::Grant { pool, .. } | Self::Pool(pool) | Self::Proof { pool, .. } | Self::Tpm(pool) => {
                Some(pool)
            }
            Self::None | Self::SharedTpm | Self::FromBackup | Self::Invalid(_) | Self::Unproven => None,
        }
    }

    pub fn is_a_token(&self) -> bool {
        matches!(self, Self::Grant { .. } | Self::Pool(_))
    }
}

/// The one that counts, of all that came with a key. A proof outranks a pool token, since it says which machine asks.
pub fn strongest(all: impl IntoIterator<Item = Authority>) -> Authority {
    let rank = |authority: &Authority| match authority {
        Authority::Grant { .. } => 0,
        Authority::Tpm(_) => 1,
        Authority::Proof { .. } => 2,
        Authority::Pool(_) => 3,
        Authority::SharedTpm | Authority::FromBackup => 4,
        Authority::Unproven => 5,
        Authority::Invalid(_) => 6,
        Authority::None => 7,
    };
    all.into_iter().min_by_key(rank).unwrap_or(Authority::None)
}

/// What a secret allows for enrolling `id`. `token` is what the registry has for that secret.
pub fn authority(token: Option<&TokenRecord>, id: &MinionId, now: Now) -> Authority {
    match check(token, Some(id), now) {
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

/// The provisioner credential, if it may make grants for `id` and retire it. A report names no id.
pub fn credential<'a>(
    token: Option<&'a TokenRecord>,
    id: Option<&MinionId>,
    now: Now,
) -> Result<&'a TokenRecord, TokenFault> {
    Some(check(token, id, now)?)
        .filter(|token| token.kind == TokenKind::Provisioner)
        .ok_or(TokenFault::OtherPurpose)
}

fn check<'a>(
    token: Option<&'a TokenRecord>,
    id: Option<&MinionId>,
    now: Now,
) -> Result<&'a TokenRecord, TokenFault> {
    let token = token.ok_or(TokenFault::Unknown)?;
    let covers =
        |id| token.minion.as_ref() == Some(id) || token.glob.as_ref().is_some_and(|glob| glob.matches(id));
    match state(token, now) {
        TokenState::Valid if id.is_none_or(covers) => Ok(token),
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
