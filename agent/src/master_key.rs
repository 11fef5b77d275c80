//! Whether saltward may write `minion_master.pub`.
//!
//! A key that differs from this deployment's is stale only on a minion that uses this deployment's master.
//! On any other it is the right one.

use saltward_base::{Failure, Kind};
use saltward_salt::{MasterAddress, MasterFinger};

#[derive(Clone, Debug)]
pub struct Facts {
    pub cached: Cached,
    pub finger: MasterFinger,
    /// This deployment's key matches `master_finger`. `None` if the server did not send the key's text.
    pub finger_matches: Option<bool>,
    /// Salt checks the master's signature, and skips that check for a key that it finds cached.
    pub checks_signature: bool,
    pub destination: Destination,
    /// The minion has no other masters than when it last trusted this deployment.
    pub has_same_masters: Option<bool>,
    pub is_first_enrolment: bool,
}

/// What `minion_master.pub` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cached {
    Nothing,
    Current,
    /// This deployment's key as it was before, or in a form that Salt takes for another.
    Former,
    Other,
}

/// Where the minion's `master` leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Here,
    /// To this deployment's host, at another port than its master's, where nothing answers.
    ClosedPort(MasterAddress),
    /// It may still be this master, at an address that the server does not know.
    Unknown,
    /// It is not set, and Salt's default name does not resolve.
    Nowhere,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Install,
    Conflict(Conflict),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conflict {
    Finger,
    OtherMaster,
    Port(MasterAddress),
    NoMaster,
}

pub fn judge(facts: &Facts) -> Verdict {
    let may_write = !facts.checks_signature && facts.finger != MasterFinger::Unknown;
    match (facts.cached, &facts.destination) {
        // With signed keys, each master has a key of its own, and `master_finger` may be another master's.
        (Cached::Other, _) if facts.checks_signature && facts.destination != Destination::Here => {
            Verdict::Keep
        }
        _ if facts.finger_matches == Some(false) => Verdict::Conflict(Conflict::Finger),
        (_, Destination::ClosedPort(address)) => Verdict::Conflict(Conflict::Port(address.clone())),
        (Cached::Current, _) => Verdict::Keep,
        (Cached::Nothing, Destination::Nowhere) => Verdict::Conflict(Conflict::NoMaster),
        (Cached::Nothing, Destination::Unknown) if facts.has_same_masters == Some(false) => {
            Verdict::Conflict(Conflict::OtherMaster)
        }
        (Cached::Nothing, Destination::Here) if may_write => Verdict::Install,
        (Cached::Nothing, _) if may_write && facts.is_first_enrolment => Verdict::Install,
        (Cached::Nothing, _) => Verdict::Keep,
        _ if facts.checks_signature => Verdict::Keep,
        _ if !may_write => Verdict::Conflict(Conflict::Finger),
        (_, Destination::Here) => Verdict::Install,
        (Cached::Former, _) if facts.has_same_masters == Some(true) => Verdict::Install,
        _ => Verdict::Conflict(Conflict::OtherMaster),
    }
}

impl Conflict {
    pub fn explain(&self) -> Failure {
        match self {
            Self::Finger => Kind::Config
                .because("master-finger", "master_finger in Salt's config is not the fingerprint of this master's key, so the minion will not trust it")
                .next("Compare it with master.pub in salt-key -F on the master. Salt 3008 prints another form there: use salt-call --local key.finger_master on a minion that works."),
            Self::OtherMaster => Kind::Config
                .because("other-master", "the minion uses another master than this server's, so its minion_master.pub stays as it is")
                .next("If it has moved, enrol it there or remove saltward-agent. If it is this master after all, delete minion_master.pub, restart the minion and run saltward-agent enroll."),
            Self::Port(address) => Kind::Config
                .because("master-port", format_args!("the minion signs in at {address}, where nothing answers"))
                .next("Make master_port the master's ret_port."),
            Self::NoMaster => Kind::Config
                .because("no-master", "Salt's config names no master, and the Salt master does not answer at the saltward server's address")
                .next("Set minion-master in server.toml, or master in Salt's config, and run saltward-agent enroll."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(cached: Cached, destination: Destination) -> Facts {
        Facts {
            cached,
            finger: MasterFinger::Unset,
            finger_matches: None,
            checks_signature: false,
            destination,
            has_same_masters: None,
            is_first_enrolment: false,
        }
    }

    const MOVED: Verdict = Verdict::Conflict(Conflict::OtherMaster);

    #[test]
    fn a_stale_key_is_replaced_on_a_minion_that_uses_this_master() {
        assert_eq!(judge(&facts(Cached::Other, Destination::Here)), Verdict::Install);
        let behind_an_alias =
            Facts { has_same_masters: Some(true), ..facts(Cached::Former, Destination::Unknown) };
        assert_eq!(judge(&behind_an_alias), Verdict::Install);
    }

    #[test]
    fn a_minion_that_has_moved_is_left_alone() {
        for (cached, has_same_masters) in
            [(Cached::Other, true), (Cached::Former, false), (Cached::Nothing, false)]
        {
            assert_eq!(
                judge(&Facts {
                    has_same_masters: Some(has_same_masters),
                    ..facts(cached, Destination::Unknown)
                }),
                MOVED
            );
        }
        let by_dns = Facts { has_same_masters: Some(true), ..facts(Cached::Nothing, Destination::Unknown) };
        assert_eq!(judge(&by_dns), Verdict::Keep);
    }

    #[test]
    fn a_new_machine_gets_the_key_whatever_it_calls_the_master() {
        let new = Facts { is_first_enrolment: true, ..facts(Cached::Nothing, Destination::Unknown) };
        assert_eq!(judge(&new), Verdict::Install);
    }

    #[test]
    fn no_key_is_written_against_master_finger_or_before_a_signature_check() {
        for cached in [Cached::Nothing, Cached::Former, Cached::Other] {
            let here = facts(cached, Destination::Here);
            assert_eq!(judge(&Facts { checks_signature: true, ..here.clone() }), Verdict::Keep);
            assert_ne!(judge(&Facts { finger: MasterFinger::Unknown, ..here.clone() }), Verdict::Install);
            assert_eq!(
                judge(&Facts { finger_matches: Some(false), ..here }),
                Verdict::Conflict(Conflict::Finger)
            );
        }
    }
}
