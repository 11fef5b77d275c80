//! Can the minion sign in to this deployment's master? Compares its config and files with the master's terms.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::{Readiness, ReportingSignIn, SignIn, Terms};
use saltward_proto::{Contact, MinionId};
use saltward_salt::{KeyText, MasterAddress, MasterFinger, MinionConfig};
use tokio::time::timeout;

use crate::ask_salt;
use crate::client::Client;
use crate::key_files::{KeyFiles, MASTER};
use crate::master_key::{self, Cached, Conflict, Destination, Facts, Verdict};
use crate::state::{KnownMaster, State};

/// How long a name may take to resolve, and a port to answer.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks for the master's terms, and tells the server the minion's `faults`. `None` from a server that is too old.
pub async fn request_terms(
    client: &Client,
    id: &MinionId,
    faults: Option<&[Failure]>,
) -> Result<Option<Terms>> {
    report_and_request_terms(client, id, faults, None).await
}

/// Like [`request_terms`], and also tells the server whether the minion would follow a new key of the master's.
pub async fn report_and_request_terms(
    client: &Client,
    id: &MinionId,
    faults: Option<&[Failure]>,
    readiness: Option<Readiness>,
) -> Result<Option<Terms>> {
    let sign_in = SignIn { id: id.clone(), faults: faults.map(<[_]>::to_vec) };
    match client.send(&ReportingSignIn { sign_in, readiness }).await {
        Err(failure) if failure.code == "no-such-route" => Ok(None),
        reply => reply.map(Some),
    }
}

pub struct SignInCheck<'a> {
    pub salt: &'a MinionConfig,
    pub state: &'a State,
    pub contact: &'a Contact,
    pub terms: &'a Terms,
}

pub struct Findings {
    pub should_install_master_key: bool,
    /// What only an operator can fix.
    pub faults: Vec<Failure>,
}

impl SignInCheck<'_> {
    pub async fn findings(&self) -> Result<Findings> {
        let files = KeyFiles(self.salt);
        let verdict = match self.terms.key {
            Some(_) => master_key::judge(&self.facts().await?),
            None => Verdict::Keep,
        };
        let mut faults = Vec::new();
        // On a syndic's host it may be the syndic alone that signs in here.
        if !files.syndic_trusts(self.terms) || files.minion_trusts(self.terms) {
            faults.clone_from(&self.salt.sign_in.faults);
            faults.extend(refused_options(self.salt));
            if let Verdict::Conflict(conflict) = &verdict {
                faults.push(conflict.explain());
            }
            if verdict != Verdict::Conflict(Conflict::OtherMaster) {
                faults.extend(self.signature_fault().into_iter().chain(self.transport_fault()));
            }
        }
        Ok(Findings { should_install_master_key: verdict == Verdict::Install, faults })
    }

    /// For `status` and `enroll`. It is no fault to report to the server, which is itself the cause.
    pub fn wait_for_master_key(&self) -> Option<Failure> {
        let files = KeyFiles(self.salt);
        let is_locked_out = self.terms.is_key_withheld
            && self.salt.sign_in.verifies_signature != Some(true)
            && files.key_in(MASTER).is_some()
            && !files.minion_trusts(self.terms);
        is_locked_out.then(|| {
            Kind::Failed
                .because("master-key-changed", "the master has a new key, and this machine has not had its turn for it")
                .next("The running agent installs it then, and so does saltward-agent enroll. On the master, see: saltward master key")
        })
    }

    async fn facts(&self) -> Result<Facts> {
        let (options, known) = (&self.salt.sign_in, self.state.master.as_ref());
        let text = KeyFiles(self.salt).public_text(MASTER)?;
        let found = text.as_deref().and_then(KeyText::found);
        let current = self.terms.public_key.as_deref().and_then(KeyText::found);
        let cached = match &found {
            _ if text.is_none() => Cached::Nothing,
            Some(found) if Some(found.id()) == self.terms.key => match &current {
                Some(current) if !current.reads_the_same(found) => Cached::Former,
                _ => Cached::Current,
            },
            Some(found) if found.has_key() && Some(found.id()) != known.and_then(|known| known.key) => {
                Cached::Other
            }
            _ => Cached::Former,
        };
        let finger_matches = match &options.master_finger {
            MasterFinger::Is(finger) => current
                .or(found.filter(|found| cached == Cached::Current && found.is_plain()))
                .map(|key| key.fingerprint(self.salt.hash_type).to_string() == *finger),
            MasterFinger::Unset | MasterFinger::Unknown => None,
        };
        Ok(Facts {
            cached,
            finger: options.master_finger.clone(),
            finger_matches,
            checks_signature: options.verifies_signature != Some(false),
            // This needs name lookups, so it is skipped for a minion that has the right key and port.
            destination: match options.masters.as_deref() {
                Some([master]) if Some(master.port) != self.terms.port => self.destination().await,
                _ if cached == Cached::Current => Destination::Unknown,
                _ => self.destination().await,
            },
            has_same_masters: known.map(|known| {
                known.addresses == options.masters
                    && (cached == Cached::Nothing || self.has_only_these_masters())
            }),
            is_first_enrolment: self.state.enrolled.is_none() && self.salt.has_master(),
        })
    }

    fn has_only_these_masters(&self) -> bool {
        self.salt.sign_in.masters.as_ref().is_none_or(|masters| self.terms.covers(masters.len()))
    }

    async fn destination(&self) -> Destination {
        let Some(masters) = self.salt.sign_in.masters.as_ref().filter(|masters| !masters.is_empty()) else {
            return Destination::Unknown;
        };
        if !self.salt.has_master() && !default_name_resolves(self.salt).await {
            return Destination::Nowhere;
        }
        let mut elsewhere = Vec::new();
        for master in masters {
            match self.is_this_host(&master.host).await {
                true if self.terms.port.is_none_or(|port| port == master.port) => {}
                // A port that answers may be forwarded to this master, or may be another master's.
                true if masters.len() == 1 && self.terms.is_up && !port_answers(master).await => {
                    return Destination::ClosedPort(master.clone());
                }
                _ => elsewhere.push(master),
            }
        }
        if elsewhere.is_empty() { Destination::Here } else { Destination::Unknown }
    }

    async fn is_this_host(&self, host: &str) -> bool {
        let own = || {
            self.contact
                .servers
                .iter()
                .map(|server| server.host())
                .chain(self.terms.hosts.iter().map(String::as_str))
        };
        if own().any(|own| own.eq_ignore_ascii_case(host)) {
            return true;
        }
        let addresses = resolve(host).await;
        for own in own() {
            if !addresses.is_empty() && !resolve(own).await.is_disjoint(&addresses) {
                return true;
            }
        }
        false
    }

    fn signature_fault(&self) -> Option<Failure> {
        let (options, files) = (&self.salt.sign_in, KeyFiles(self.salt));
        let file = &options.signing_key_file;
        let (cause, next) = match (options.verifies_signature?, self.terms.signs_key?) {
            (false, false) => return None,
            (true, false) => (
                "verify_master_pubkey_sign is on, and the master has no master_sign_pubkey".into(),
                "Turn on both, or neither.",
            ),
            (false, true) => (
                "the master has master_sign_pubkey, and verify_master_pubkey_sign is off".into(),
                "Turn on both, or neither.",
            ),
            (true, true) if files.minion_trusts(self.terms) && !options.always_verifies_signature => {
                return None;
            }
            (true, true) => match files.key_in(file) {
                Some(key) if self.terms.signing_key.is_none_or(|signing| signing == key) => return None,
                _ => (
                    format!("{file} is not the key that the master signs with"),
                    "Copy the master's signing key there, the public half.",
                ),
            },
        };
        Some(
            Kind::Config
                .because("master-signature", format_args!("the minion will not trust the master: {cause}"))
                .next(next),
        )
    }

    fn transport_fault(&self) -> Option<Failure> {
        let options = &self.salt.sign_in;
        let (own, masters) = options.transport.as_deref().zip(self.terms.transport.as_deref())?;
        let cause = match own {
            "detect" => return None,
            _ if own != masters => format!("the minion's transport is {own}, and the master's is {masters}"),
            "tcp" | "ws" if options.uses_tls != self.terms.uses_tls => {
                "only one of the minion and the master has ssl".into()
            }
            _ => return None,
        };
        Some(Kind::Config.because("transport", cause).next("Make the two agree."))
    }

    /// Refuses to change the key if some master would still expect the old one, or if the minion could not
    /// start again.
    pub async fn check_key_may_change(&self) -> Result<()> {
        self.findings().await?.faults.into_iter().next().map_or(Ok(()), Err)?;
        let files = KeyFiles(self.salt);
        let has_same_masters =
            self.state.master.as_ref().is_none_or(|known| known.addresses == self.salt.sign_in.masters);
        let trusts_another =
            files.key_in(MASTER).is_some() && !self.terms.keys.is_empty() && !files.minion_trusts(self.terms);
        if self.has_only_these_masters()
            && ((has_same_masters && !trusts_another) || self.destination().await == Destination::Here)
        {
            return Ok(());
        }
        Err(Kind::Config
            .because(
                "other-master",
                "the minion may use a master that this server does not manage, which would deny a new key",
            )
            .next("If every master of its config gets its keys from this server, use rotate --force."))
    }

    /// What to remember of a minion that trusts this deployment. `None` if it does not.
    pub fn known_master(&self) -> Option<KnownMaster> {
        let options = &self.salt.sign_in;
        let is_signed = options.verifies_signature == Some(true);
        let files = KeyFiles(self.salt);
        (is_signed || files.minion_trusts(self.terms)).then(|| KnownMaster {
            // Not the key of the terms: they name none while several masters change theirs one after another.
            key: if is_signed { None } else { files.key_in(MASTER) },
            addresses: options.masters.clone(),
        })
    }
}

/// Options with which the installed Salt would not start.
pub fn refused_options(salt: &MinionConfig) -> impl Iterator<Item = Failure> {
    crate::key_kind::config_fault(salt).into_iter().chain(master_type_fault(salt))
}

/// A running minion goes on working after its `master_type` is mistyped, until something restarts it.
fn master_type_fault(salt: &MinionConfig) -> Option<Failure> {
    let name = salt.sign_in.unknown_master_type.as_ref()?;
    let cause = match ask_salt::knows_master_type(salt, name) {
        Some(true) => return None,
        Some(false) => format!("salt-minion does not start with the master_type {name:?} in its config"),
        None => format!(
            "this agent does not know the master_type {name:?}, and cannot ask whether Salt starts with it"
        ),
    };
    Some(
        Kind::Config
            .because("bad-salt-config", cause)
            .next("Take master_type out of Salt's config, or set it to str, failover, distributed or func."),
    )
}

/// For a minion whose config names no master.
pub async fn default_name_resolves(salt: &MinionConfig) -> bool {
    match salt.sign_in.masters.as_deref() {
        Some([master]) => !resolve(&master.host).await.is_empty(),
        _ => true,
    }
}

pub async fn port_answers(MasterAddress { host, port }: &MasterAddress) -> bool {
    matches!(
        timeout(NETWORK_TIMEOUT, tokio::net::TcpStream::connect((host.as_str(), *port))).await,
        Ok(Ok(_))
    )
}

async fn resolve(host: &str) -> HashSet<IpAddr> {
    let found = timeout(NETWORK_TIMEOUT, tokio::net::lookup_host((host, 0))).await;
    found.into_iter().flatten().flatten().map(|address| address.ip()).collect()
}
