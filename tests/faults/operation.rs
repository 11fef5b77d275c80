//! The things that change an id's key, each as one command that can be repeated.

use std::process::Command;

use saltward_tests::{Machine, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Enrol,
    Rotate,
    Replace,
    /// By the machine itself.
    Leave,
    /// By an operator.
    Retire,
    Ban,
    /// A held key, in place of the holder's.
    Approve,
    /// A key that was retired.
    Restore,
}

pub struct Operation {
    pub kind: Kind,
    pub id: String,
    pub machine: Machine,
    grant: Option<String>,
    /// The key that the id had before.
    old: Option<String>,
}

impl Operation {
    /// `holder` has the id now, unless this is its first enrolment.
    pub fn new(site: &Site, kind: Kind, id: &str, holder: Option<Machine>) -> Self {
        let is_new = matches!(kind, Kind::Enrol | Kind::Replace);
        let machine =
            holder.filter(|_| !is_new && kind != Kind::Approve).unwrap_or_else(|| site.machine().with_key());
        match kind {
            Kind::Approve => {
                drop(machine.enroll(&site.server.token("--public"), &format!("--id {id}")).fails(75))
            }
            Kind::Restore => drop(site.server.run(&format!("retire {id}")).succeeds()),
            _ => {}
        }
        Self {
            kind,
            id: id.into(),
            machine,
            grant: is_new.then(|| site.server.grant(id)),
            old: site.master.accepted(id),
        }
    }

    /// It gives up at once if the server is not there.
    pub fn command(&self, site: &Site) -> Command {
        let mut command = match self.kind {
            Kind::Enrol | Kind::Replace => self.machine.command("enroll --wait 0s"),
            Kind::Rotate => self.machine.command("rotate --wait 0s"),
            Kind::Leave => self.machine.command("leave --wait 0s"),
            order => {
                site.server.command(&format!("{} {} --yes", format!("{order:?}").to_lowercase(), self.id))
            }
        };
        command.envs(self.grant.iter().map(|grant| ("SALTWARD_TOKEN", grant)));
        command
    }

    /// What must be so at any moment.
    #[track_caller]
    pub fn assert_harmless(&self, site: &Site) {
        let accepted = site.master.accepted(&self.id);
        let is_harmless = match self.kind {
            // Only the agent knows the new key until it has put it in place.
            Kind::Rotate => accepted.is_some(),
            _ => accepted == self.old || accepted == self.result(),
        };
        assert!(is_harmless, "{:?} left {} with {accepted:?}", self.kind, self.id);
    }

    /// The key that the id has once the command has succeeded.
    pub fn result(&self) -> Option<String> {
        (!matches!(self.kind, Kind::Leave | Kind::Retire | Kind::Ban)).then(|| self.machine.fingerprint())
    }
}

/// Requires that the store and the registry both have this key for `id`, or both have none.
#[track_caller]
pub fn assert_settled(site: &Site, id: &str, fingerprint: Option<&str>) {
    assert_eq!(site.master.accepted(id).as_deref(), fingerprint, "the store's key for {id}");
    assert_eq!(site.server.row(id)["fingerprint"].as_str(), fingerprint, "the registry's key for {id}");
}

/// Requires that the server never found the store other than its registry had it.
#[track_caller]
pub fn assert_never_surprised(site: &Site) {
    for event in ["noticed", "revoked", "overwritten", "repaired"] {
        assert_eq!(site.server.logged(event), [""; 0], "{event}");
    }
}
