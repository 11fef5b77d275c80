//! `status` and `verify`: does this minion work? Neither changes anything.

use std::time::Duration;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::{Heartbeat, Terms, Verify};
use saltward_proto::{Address, MinionId};
use saltward_salt::{Fingerprint, KeyText, MinionConfig};
use serde::Serialize;

use crate::client::Client;
use crate::key_files::{Found, KeyFiles, MASTER, PUBLIC};
use crate::machine::Machine;
use crate::retry::Retry;
use crate::sign_in::{self, Findings, SignInCheck};
use crate::state::{State, not_enrolled};
use crate::{gate, identity, key_kind, naming};

#[derive(Debug, Default, Serialize)]
pub struct Status {
    pub id: Option<MinionId>,
    /// As the server says, or if it cannot be reached, as it last said.
    pub enrolled: bool,
    pub fingerprint: Option<Fingerprint>,
    pub servers: Vec<Address>,
    pub salt_config_dir: String,
    pub minion_unit: Option<String>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    #[serde(skip)]
    pub kind: Kind,
    pub code: String,
    pub message: String,
    pub fix: String,
}

impl From<Failure> for Problem {
    fn from(Failure { kind, code, message, next }: Failure) -> Self {
        Self { kind, code, message, fix: next.unwrap_or_default() }
    }
}

pub async fn status(machine: &Machine) -> Result<Status> {
    let salt = machine.salt()?;
    let state = identity::reviewed_state(machine)?;
    let (fingerprint, mut faults) = local_faults(&salt, &state)?;
    let mut enrolled = state.enrolment().is_some();
    if let Some((id, key, contact)) = state.enrolment() {
        let request = Heartbeat { id: id.clone(), run: None, key_on_disk: None };
        let client = Client::new(contact, Some(&key.load()?))?;
        match client.send(&request).await {
            Ok(pulse) if !pulse.enrolled => {
                enrolled = false;
                faults.push(fault("not-accepted", format!("the server does not know this key as {id}'s")));
            }
            Ok(pulse) => {
                let terms = sign_in::request_terms(&client, id, None).await?;
                let terms = terms.unwrap_or_else(|| Terms::assumed(pulse.master_key, contact));
                faults.extend(
                    sign_in_faults(&SignInCheck { salt: &salt, state: &state, contact, terms: &terms })
                        .await?,
                );
                faults.extend(pulse.minion_down.then(minion_down));
            }
            Err(failure) => faults.extend(salt.sign_in.faults.iter().cloned().chain([failure])),
        }
    }
    if let Some(fault) = faults.first_mut().filter(|_| gate::is_closed(machine)) {
        fault.message.push_str(", and the gate keeps its minion from starting");
    }
    faults.extend(crate::ssh::faults(machine));
    let servers = state.contact.map(|contact| contact.servers).unwrap_or_default();
    Ok(Status {
        id: state.id,
        enrolled,
        fingerprint,
        servers,
        salt_config_dir: salt.config_dir.to_string_lossy().into_owned(),
        minion_unit: machine.installation().unit,
        problems: faults.into_iter().map(Problem::from).collect(),
    })
}

async fn sign_in_faults(check: &SignInCheck<'_>) -> Result<Vec<Failure>> {
    let Findings { should_install_master_key, mut faults } = check.findings().await?;
    faults.extend(check.wait_for_master_key());
    // With no file, Salt takes the key of whichever master answers.
    if should_install_master_key && KeyFiles(check.salt).path(MASTER).exists() {
        faults.push(fault(
            "master-key-changed",
            "the master has another key than minion_master.pub holds, as after a rebuild, so the minion will not trust it".into(),
        ));
    }
    Ok(faults)
}

pub fn minion_down() -> Failure {
    Kind::Failed
        .because(
            "minion-down",
            "salt-minion has stopped or is overdue for a restart, and does not answer a ping",
        )
        .next("Read its log, and run: systemctl restart salt-minion")
}

fn fault(code: &str, message: String) -> Failure {
    Kind::Failed
        .because(code, message)
        .next("Run saltward-agent enroll, which fixes it or says why it cannot.")
}

/// The fingerprint of the key in Salt's folder, and what can be seen to be wrong without a server.
pub fn local_faults(salt: &MinionConfig, state: &State) -> Result<(Option<Fingerprint>, Vec<Failure>)> {
    let key = match KeyFiles(salt).inspect() {
        Ok(Found::Valid(key)) => Some(key),
        Ok(_) => None,
        Err(failure) if failure.code == key_kind::UNKNOWN_KIND => {
            let public = KeyFiles(salt).contents(PUBLIC)?.as_deref().and_then(KeyText::found);
            return Ok((public.map(|key| key.fingerprint(salt.hash_type)), vec![failure]));
        }
        Err(failure) => return Err(failure),
    };
    let mut faults = Vec::new();
    if key.is_none() {
        faults.extend(key_kind::unknown(salt));
    }
    match (state.enrolment(), &key) {
        (None, _) if state.left => faults.push(
            Kind::Failed
                .because("left", "this machine has left")
                .next("To come back, enrol with a new grant."),
        ),
        (None, _) => faults.push(state.why_not_enrolled()),
        (Some(_), None) => faults.push(fault(
            "key-damaged",
            format!("the key in {} is missing or damaged", salt.pki_dir.display()),
        )),
        (Some((_, enrolled, _)), Some(key)) if enrolled.id() != Some(key.id()) => {
            faults.push(fault(
                "key-changed",
                format!("the key in {} is not the one that was enrolled", salt.pki_dir.display()),
            ));
        }
        (Some((_, enrolled, _)), Some(key))
            if enrolled.public().is_some_and(|text| !text.reads_the_same(key.public())) =>
        {
            faults.push(fault(
                "key-changed",
                "minion.pub has the enrolled key in another form, which Salt takes for another key".into(),
            ));
        }
        (Some((id, ..)), Some(_))
            if !salt.looks_up_id() && salt.current_id()?.as_deref() != Some(id.as_str()) =>
        {
            faults.push(
                naming::check_unchanged(salt, id)
                    .err()
                    .unwrap_or_else(|| fault("id-mismatch", format!("Salt's config no longer names {id}"))),
            );
        }
        (Some(_), Some(key)) => faults.extend(key_kind::fault(salt, key.kind())),
    }
    Ok((key.map(|key| key.public().fingerprint(salt.hash_type)), faults))
}

/// Succeeds once the minion has answered a ping from the master.
pub async fn verify(machine: &Machine, wait: Duration) -> Result<MinionId> {
    let salt = machine.salt()?;
    let state = identity::reviewed_state(machine)?;
    let (_, faults) = local_faults(&salt, &state)?;
    faults.into_iter().next().map_or(Ok(()), Err)?;
    let (id, key, contact) = state.enrolment().ok_or_else(not_enrolled)?;
    let (client, request) = (Client::new(contact, Some(&key.load()?))?, Verify { id: id.clone() });
    let mut retry = Retry::new(wait);
    loop {
        let reply = retry.repeat(async || client.send(&request).await).await?;
        if reply.signed_in {
            return Ok(request.id);
        }
        let obstacle = reply
            .obstacle
            .unwrap_or_else(|| Kind::Failed.because("not-signed-in", "the minion has not signed in"));
        if !retry.pause_after(&obstacle, Some(Duration::ZERO)).await {
            let more_exact = status(machine).await?.problems.into_iter().next();
            let more_exact =
                more_exact.map(|Problem { code, message, fix, kind }| kind.because(&code, message).next(fix));
            return Err(more_exact.unwrap_or(obstacle).of_kind(Kind::Held));
        }
    }
}
