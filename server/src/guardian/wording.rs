//! The policy's reasons in words, each with what to do next.

use saltward_base::span::{Span, roughly};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::KeyText;

use super::Guardian;
use crate::model::Incarnation;
use crate::policy::enrolment::{Bar, Halt, HoldReason, Refusal, Wait};
use crate::policy::tokens::TokenFault;

impl Guardian {
    pub(super) fn word_refusal(&self, refusal: Refusal, id: &MinionId, key: &KeyText) -> Result<Failure> {
        let refused = |code, cause: String, next: String| Ok(Kind::Refused.because(code, cause).next(next));
        let undo = |command: String| format!("To undo that, run on the master: {command}");
        match refusal {
            Refusal::Barred(Bar::IdBanned) => {
                refused("banned", format!("{id} is banned"), undo(id.command("unban", "")))
            }
            Refusal::Barred(Bar::KeyBanned) => {
                let under = self.registry.key_banned_under(key.id())?.unwrap_or_else(|| id.clone());
                refused(
                    "banned",
                    format!("the key {} is banned", self.short(key)),
                    undo(self.command_for("unban", &under, key)),
                )
            }
            Refusal::Barred(Bar::Declined) => refused(
                "declined",
                format!("an operator declined this key for {id}"),
                undo(self.command_for("unban", id, key)),
            ),
            Refusal::Barred(Bar::Rejected) => refused(
                "rejected",
                format!("{id} is rejected in Salt"),
                undo(self.store.command_to_remove(saltward_salt::Folder::Rejected, id)),
            ),
            Refusal::Autorejected => refused(
                "autorejected",
                format!("{id} matches the master's autoreject_file"),
                "Use another id, or take that line out of the file.".into(),
            ),
            Refusal::Token(fault) => Ok(word_token_fault(fault, id)),
        }
    }

    pub(super) fn word_new_key_needed(id: &MinionId) -> Failure {
        Kind::Refused
            .because(
                "new-key-needed",
                format_args!("this key is, or once was, another id's, so {id} cannot have it"),
            )
            .next("Run saltward-agent seal, and enrol again.")
    }

    /// The reason to store, and what to tell the agent.
    pub(super) fn word_hold(
        &self,
        reason: HoldReason,
        id: &MinionId,
        key: &KeyText,
        holder: Option<&Incarnation>,
    ) -> (String, Failure) {
        let cause = match reason {
            HoldReason::KeyEnded(how) => {
                format!("this key of {id} {}, and does not come back by itself", how.phrase())
            }
            HoldReason::Clone => format!("two machines run as {id} with one key, so neither may rotate it"),
            HoldReason::SharedKey => {
                format!("{id} shares its key with another id, or did, so that key cannot vouch for a new one")
            }
            HoldReason::OtherPool => format!("{id} is in another pool than this token's"),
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
            HoldReason::NoSecret if holder.is_some() => {
                format!("{id} belongs to another key, and this one came with no secret")
            }
            HoldReason::NoSecret => format!("{id} is new, and came with no secret"),
        };
        // Whoever has no secret learns nothing about the holder.
        let told = holder.filter(|_| reason == HoldReason::HolderAlive);
        let detail = told.and_then(|holder| {
            let since = roughly(self.now.listened - holder.life.beat_at?);
            Some(format!(" (last heartbeat {since} ago, key {}…)", self.short(&holder.key)))
        });
        let obstacle = Kind::Held.because("held", format_args!("{cause}{}", detail.unwrap_or_default()));
        (cause, obstacle.next(self.how_to_approve(id, key, holder)))
    }

    pub(super) fn word_wait(
        &self,
        wait: Wait,
        id: &MinionId,
        key: &KeyText,
        holder: Option<&Incarnation>,
    ) -> (String, Failure) {
        let limit =
            holder.and_then(|holder| self.settings.pool(&holder.pool).replace_after).unwrap_or_default();
        let cause = match wait {
            Wait::ForSilence => {
                format!("{id} is taken, until its holder has been silent for {}", Span(limit))
            }
            Wait::ForPing => {
                format!("{id} is taken, until its holder has failed a ping from the Salt master")
            }
            Wait::ForRival => word_rival(id),
            Wait::Halted(halt) => {
                format!("{id} is taken, and nothing is replaced because {}", word_halt(halt))
            }
        };
        let obstacle = Kind::Held.because("waiting", &cause).next(self.how_to_approve(id, key, holder));
        (cause, obstacle)
    }

    fn how_to_approve(&self, id: &MinionId, key: &KeyText, holder: Option<&Incarnation>) -> String {
        let when = if holder.is_some() { "If this machine replaces it" } else { "To let this machine in" };
        format!("{when}, run on the master: {}", self.command_for("approve", id, key))
    }

    pub(super) fn word_silence(&self, holder: &Incarnation) -> String {
        format!("silent for {} and did not answer a ping", roughly(holder.life.silence(self.now.listened)))
    }
}

pub(super) fn word_rival(id: &MinionId) -> String {
    format!(
        "another run of the agent has lately heartbeated as {id} with this key, perhaps on another machine"
    )
}

fn word_halt(halt: Halt) -> &'static str {
    match halt {
        Halt::Paused => "an operator has paused saltward",
        Halt::KeysVanished => "many keys have vanished from the master",
        Halt::Brake => "most of its pool fell silent together, which set the brake",
    }
}

pub(super) fn word_token_fault(fault: TokenFault, id: &MinionId) -> Failure {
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
            "a provisioner credential makes grants, and only other tokens enrol".into(),
        ),
    };
    let id = saltward_base::text::shell_word(id.as_str());
    Kind::Refused
        .because(code, cause)
        .next(format_args!("Make a new one on the master: saltward token create --id {id}"))
}
