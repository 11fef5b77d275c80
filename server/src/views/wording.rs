//! The policy's reasons in words, each with what to do next.

use saltward_base::span::{Span, roughly};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{Folder, KeyText};

use super::evidence::last_heartbeat;
use crate::model::Incarnation;
use crate::policy::enrolment::{Bar, Halt, HoldReason, Refusal, Wait};
use crate::policy::leaving::{Asker, Obstacle};
use crate::policy::tokens::TokenFault;
use crate::registry::Context;

pub fn refusal(cx: &Context, refusal: Refusal, id: &MinionId, key: &KeyText) -> Result<Failure> {
    let (code, cause, undo) = match refusal {
        Refusal::Barred(Bar::IdBanned) => ("banned", format!("{id} is banned"), id.command("unban", "")),
        Refusal::Barred(Bar::KeyBanned) => {
            let under =
                cx.key_banned_under(key.id())?.filter(|it| cx.may_see(it)).unwrap_or_else(|| id.clone());
            ("banned", format!("the key {} is banned", cx.short(key)), cx.command_for("unban", &under, key))
        }
        Refusal::Barred(Bar::Declined) => {
            ("declined", format!("an operator declined this key for {id}"), cx.command_for("unban", id, key))
        }
        Refusal::Barred(Bar::Rejected) => (
            "rejected",
            format!("{id} is rejected in Salt"),
            cx.key_store.command_to_remove(Folder::Rejected, id),
        ),
        Refusal::Autorejected => {
            let cause = format!("{id} matches the master's autoreject_file");
            let next = "Use another id, or take that line out of the file.";
            return Ok(Kind::Refused.because("autorejected", cause).next(next));
        }
        Refusal::Token(fault) => return Ok(token_fault(fault, Some(id))),
        Refusal::Proof => {
            return Ok(Kind::Refused
                .because("proof-refused", "the proof is refused")
                .next("See: saltward log"));
        }
    };
    Ok(Kind::Refused.because(code, cause).next(format_args!("To undo that, run on the master: {undo}")))
}

/// Why an agent, or else a provisioner, may not end `it`.
pub fn obstacle(cx: &Context, obstacle: Obstacle, it: &Incarnation, asker: Asker) -> Failure {
    let id = &it.minion;
    let (code, cause) = match obstacle {
        Obstacle::Rival => {
            let next = "If this machine is a copy, run: saltward-agent seal. If not, try again after two heartbeats.";
            return Kind::Held.because("waiting", rival(id)).next(next);
        }
        Obstacle::Clone if matches!(asker, Asker::Agent(_)) => {
            let cause = format!("another machine also runs as {id} with this key, and would lose it");
            return Kind::Refused.because("clone", cause).next("On the copy, run: saltward-agent seal");
        }
        Obstacle::Clone => ("clone", format!("{id} has a clone, which would lose its key too")),
        Obstacle::SharedKey => {
            let cause = "this key is, or was, another id's too, so it does not show that this machine is";
            ("shared-key", format!("{cause} {id}"))
        }
        Obstacle::OtherPool => ("other-pool", format!("{id} is in another pool than this credential's")),
        Obstacle::Protected => ("protected", format!("{id} is protected")),
    };
    let command = cx.command_for("retire", id, &it.key);
    Kind::Refused.because(code, cause).next(format_args!("An operator can run on the master: {command}"))
}

/// An id that the operator may not know of goes unnamed.
pub fn other_id(cx: &Context, id: &MinionId) -> String {
    if cx.may_see(id) { id.to_string() } else { "another id".into() }
}

pub fn ambiguous_key(id: &MinionId) -> String {
    format!("the accepted file of {id} can be read as two different keys, so a stranger may sign in as {id}")
}

/// What to do about such a file, given the command that removes it.
pub fn after_ambiguous_key(removal: &str) -> String {
    format!("{removal}  # then let the real machine in again, and change the secrets in its pillar")
}

pub fn malformed_key(cx: &Context, id: &MinionId, key: &KeyText) -> Failure {
    let cause = format!("the text {} is malformed: it is not exactly one public key", cx.short(key));
    let decline = cx.command_for("decline", id, key);
    Kind::Refused.because("bad-key", cause).next(format_args!(
        "If it is your machine's, leave only the key in its minion.pub, start its minion again, and approve the key that it then shows. If not, run: {decline}"
    ))
}

pub fn new_key_needed(id: &MinionId) -> Failure {
    let cause = format!("this key is, or once was, another id's, so {id} cannot have it");
    Kind::Refused.because("new-key-needed", cause).next("Run saltward-agent seal, and enrol again.")
}

/// The reason to store, which says nothing that changes by the second, and what to tell the agent.
pub type Held = (String, Failure);

pub fn hold(
    cx: &Context,
    why: HoldReason,
    id: &MinionId,
    key: &KeyText,
    holder: Option<&Incarnation>,
) -> Held {
    let cause = match why {
        HoldReason::KeyEnded(how) => {
            format!("this key of {id} {}, and does not come back by itself", how.phrase())
        }
        HoldReason::MachineRemoved(how) => {
            format!("this machine's last key {}, so its proof lets in no other", how.phrase())
        }
        HoldReason::MachineHasHadKey => {
            "this machine has had a key, and a proof with a fixed audience lets in only one".into()
        }
        HoldReason::SharedTpm => {
            format!(
                "the TPM of {id} is bound to another id too, as tpm list shows, so it cannot say which machine asks"
            )
        }
        HoldReason::Clone => format!("two machines run as {id} with one key, so neither may rotate it"),
        HoldReason::SharedKey => {
            format!("{id} shares its key with another id, or did, so that key cannot vouch for a new one")
        }
        HoldReason::OtherPool => format!("{id} is in another pool than this token's or proof's"),
        HoldReason::HolderAlive => format!("{id} belongs to a live machine"),
        HoldReason::HolderAnswers => format!("{id} belongs to a live machine, which answers Salt's ping"),
        HoldReason::HolderHasNoAgent => {
            format!("{id} belongs to a minion with no agent, whose silence proves nothing")
        }
        HoldReason::HolderProtected => format!("{id} is protected"),
        HoldReason::NeverReplaced => {
            format!("{id} is in a pool whose members are never replaced for silence")
        }
        HoldReason::FileInDoubt => {
            format!("the master's copy of {id}'s key was overwritten or has vanished")
        }
        HoldReason::MastersDisagree => format!("the masters disagree about the key of {id}"),
        HoldReason::Forgotten => format!(
            "this key was once enrolled as {id}, and is gone from the master for a reason that the registry has lost"
        ),
        HoldReason::FromBackup => {
            "the registry is a backup, whose tokens, TPMs and retired keys count only after saltward resume"
                .into()
        }
        HoldReason::NoSecret if holder.is_some() => {
            format!("{id} belongs to another key, and this one came with no secret")
        }
        HoldReason::NoSecret => format!("{id} is new, and came with no secret"),
    };
    // Whoever has no secret learns nothing about the holder.
    let told = holder.filter(|_| why == HoldReason::HolderAlive);
    let detail = told.and_then(|holder| {
        Some(format!(" ({}, key {}…)", last_heartbeat(cx.now, &holder.life)?, cx.short(&holder.key)))
    });
    let obstacle = Kind::Held.because("held", format_args!("{cause}{}", detail.unwrap_or_default()));
    (cause, obstacle.next(how_to_approve(cx, id, key, holder)))
}

pub fn wait(cx: &Context, wait: Wait, id: &MinionId, key: &KeyText, holder: Option<&Incarnation>) -> Held {
    let limit = holder.and_then(|holder| cx.settings.pool(&holder.pool).replace_after).unwrap_or_default();
    let halted = |why| format!("{id} is taken, and nothing is replaced because {why}");
    let cause = match wait {
        Wait::ForSilence => {
            format!("{id} is taken, until its holder has been silent for {}", Span(limit))
        }
        Wait::ForHeartbeats => format!("{id} is taken, until its holder has missed two heartbeats"),
        Wait::ForPing => {
            format!("{id} is taken, until its holder has failed a ping from the Salt master")
        }
        Wait::ForRival => rival(id),
        Wait::Halted(Halt::Paused) => halted("an operator has paused saltward"),
        Wait::Halted(Halt::KeysVanished) => halted("many keys have vanished from the master"),
        Wait::Halted(Halt::Brake) => halted("most of its pool fell silent together, which set the brake"),
    };
    let obstacle = Kind::Held.because("waiting", &cause).next(how_to_approve(cx, id, key, holder));
    (cause, obstacle)
}

fn how_to_approve(cx: &Context, id: &MinionId, key: &KeyText, holder: Option<&Incarnation>) -> String {
    let when = if holder.is_some() { "If this machine replaces it" } else { "To let this machine in" };
    format!("{when}, run on the master: {}", cx.command_for("approve", id, key))
}

pub fn silence(cx: &Context, holder: &Incarnation) -> String {
    format!("silent for {} and did not answer a ping", roughly(holder.life.silence(cx.now.listened)))
}

fn rival(id: &MinionId) -> String {
    format!(
        "another run of the agent has lately heartbeated as {id} with this key, perhaps on another machine"
    )
}

/// For a machine that is in, and has proved `tpm`.
pub fn tpm_caveat(cx: &Context, id: &MinionId, tpm: KeyId) -> Result<Option<String>> {
    let why = match cx.tpm(id)? {
        Some(bound) if bound.tpm == tpm && !cx.is_shared_tpm(id, tpm)? => return Ok(None),
        Some(bound) if bound.tpm == tpm => "is bound to another id too; see: saltward tpm list".into(),
        _ => format!("is not bound to {id}; to bind it: {}", id.command("tpm register", &tpm.to_string())),
    };
    Ok(Some(format!("a new key of this machine will need an operator, since its TPM {why}")))
}

pub fn token_fault(fault: TokenFault, id: Option<&MinionId>) -> Failure {
    let id = id.map_or("ID".into(), |id| saltward_base::text::shell_word(id.as_str()));
    let (code, cause) = match fault {
        TokenFault::Unknown => ("token-unknown", "this server did not make the token, or has lost it".into()),
        TokenFault::Spent => ("token-spent", "the token is spent".into()),
        TokenFault::Expired => ("token-expired", "the token has expired".into()),
        TokenFault::Revoked => {
            ("token-revoked", "the token was revoked, or cancelled by a newer grant".into())
        }
        TokenFault::OtherId => ("token-other-id", format!("the token is not meant for the id {id}")),
        TokenFault::OtherPurpose => (
            "token-other-purpose",
            "the token is of the wrong kind: a credential enrols no machine, and only a provisioner's makes grants".into(),
        ),
    };
    Kind::Refused
        .because(code, cause)
        .next(format_args!("Make a new one on the master: saltward token create --id {id}"))
}
