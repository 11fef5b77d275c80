//! Whether the minion may start. Only one that has never worked, or has left, is kept down.

use saltward_base::Failure;
use saltward_salt::MinionConfig;

use crate::key_files::{KeyFiles, MASTER, PRIVATE};
use crate::key_kind;

#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub has_left: bool,
    pub is_enrolled: bool,
    /// A copy or a cleaned machine with no token of its own. Salt does there as it would alone.
    pub is_left_to_salt: bool,
    pub is_closed: bool,
    pub has_token: bool,
    /// It has an [`Exemption`].
    pub is_exempt: bool,
    /// `None` if Salt's config cannot be read, or may not be the one that the minion uses.
    pub evidence: Option<Evidence>,
}

/// The agent can enrol no key for this minion, so holding it back would gain nothing. Its config keeps it from
/// sending any key, or calls for a kind that only Salt can use.
pub struct Exemption {
    pub reason: Failure,
}

impl Exemption {
    pub fn of(salt: &MinionConfig) -> Option<Self> {
        let masterless = salt.sign_in.fault("masterless").cloned();
        masterless.or_else(|| key_kind::unknown(salt)).map(|reason| Self { reason })
    }
}

/// What Salt's files show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub has_key: bool,
    /// With any key, at any time.
    pub has_signed_in: bool,
    pub has_signed_in_with_this_key: bool,
}

impl Evidence {
    pub fn of(salt: &MinionConfig) -> Self {
        let files = KeyFiles(salt);
        // Operators delete the master's key from working minions. Salt writes the schedule after a sign-in too.
        let signs =
            [files.path(MASTER), salt.own_file.with_file_name("_schedule.conf"), salt.own_file.clone()];
        Self {
            has_key: files.path(PRIVATE).exists(),
            has_signed_in: signs.iter().any(|sign| sign.exists()),
            has_signed_in_with_this_key: files.has_signed_in(),
        }
    }
}

pub fn may_start(facts: Facts) -> bool {
    match facts {
        Facts { has_left: true, .. } => false,
        Facts { is_enrolled: true, .. } | Facts { is_exempt: true, .. } => true,
        Facts { is_left_to_salt: true, .. } => true,
        Facts { evidence: None, is_closed, .. } => !is_closed,
        // Salt's files may come from an image, and the agent may have made the key for a token that was
        // refused.
        Facts { evidence: Some(evidence), is_closed: true, .. } => evidence.has_signed_in_with_this_key,
        Facts { evidence: Some(evidence), has_token, .. } => {
            evidence.has_signed_in && (evidence.has_key || !has_token)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(has_key: bool, has_signed_in: bool) -> Facts {
        Facts {
            evidence: Some(Evidence { has_key, has_signed_in, ..Evidence::default() }),
            ..Facts::default()
        }
    }

    #[test]
    fn only_a_minion_that_is_known_never_to_have_worked_is_held_back() {
        assert_eq!(
            [with(false, false), with(true, false), with(true, true)].map(may_start),
            [false, false, true]
        );
        assert!(may_start(Facts::default()));
        assert!(may_start(Facts { is_enrolled: true, is_closed: true, ..with(false, false) }));
    }

    #[test]
    fn an_image_with_its_keys_deleted_is_new_only_if_it_has_a_token() {
        assert!(may_start(with(false, true)));
        assert!(!may_start(Facts { has_token: true, ..with(false, true) }));
    }

    #[test]
    fn a_copy_starts_though_it_has_never_worked() {
        assert!(may_start(Facts { is_left_to_salt: true, is_closed: true, ..with(false, false) }));
    }

    #[test]
    fn a_closed_gate_opens_for_a_sign_in_with_the_present_key() {
        let closed = |evidence| may_start(Facts { is_closed: true, evidence, ..Facts::default() });
        let signed_in = Evidence { has_key: true, has_signed_in: true, has_signed_in_with_this_key: true };
        assert_eq!([None, with(true, true).evidence, Some(signed_in)].map(closed), [false, false, true]);
        assert!(!may_start(Facts { has_left: true, evidence: Some(signed_in), ..Facts::default() }));
    }
}
