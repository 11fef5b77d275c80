//! What the buttons do. An order that takes a key away is shown first, and then does no more than was shown.

use axum::response::Response;
use saltward_base::{Kind, Result, text};
use saltward_proto::MinionId;
use saltward_proto::messages::Request;
use serde::{Deserialize, Serialize};

use crate::api::{self, Changes, Ids, Instruction, Key, Keys, Manner};
use crate::daemon::operations::Answer;
use crate::model::Role;
use crate::web::fields::link;
use crate::web::frame::{Report, Review, render};
use crate::web::parts::Link;
use crate::web::visit::Visit;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Approve,
    Decline,
    Retire,
    Ban,
    Unban,
    Restore,
    Protect,
    Unprotect,
    Move,
    Rotate,
    Pause,
    Resume,
}

/// The screen that the button is on.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Back {
    Approvals,
    Machine,
}

impl Verb {
    /// The id is in the link, since a form would change any line break in it.
    pub fn link(self, id: &MinionId, fingerprint: &str, back: Back, more: &[(&str, &str)]) -> String {
        let (verb, back) = (text::name_of(&self), text::name_of(&back));
        let own = [("verb", &*verb), ("id", id.as_str()), ("fingerprint", fingerprint), ("back", &back)];
        link("/order", &[&own, more].concat())
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Approve => "Approve",
            Self::Decline => "Decline",
            Self::Retire => "Retire",
            Self::Ban => "Ban",
            Self::Unban => "Lift bans and declines",
            Self::Restore => "Restore",
            Self::Protect => "Protect",
            Self::Unprotect => "Unprotect",
            Self::Move => "Move",
            Self::Rotate => "Rotate key",
            Self::Pause => "Pause",
            Self::Resume => "Resume",
        }
    }

    /// What a person should know, if this is always shown first.
    fn caution(self) -> Option<&'static str> {
        Some(match self {
            Self::Retire => {
                "The key leaves the master and is archived. It comes back only if someone restores it."
            }
            Self::Ban => "The id is refused from now on, and so is its key under any id.",
            Self::Restore => "The archived key is accepted again, in place of any that has the id now.",
            Self::Pause => "Enrolments and your own orders still work. It lasts until someone resumes.",
            Self::Rotate => "The agent makes a new key at its next turn, and restarts the minion.",
            Self::Resume => {
                "This lifts the pause and every brake. Keys that have vanished are taken as deleted."
            }
            _ => return None,
        })
    }
}

pub async fn give(visit: Visit) -> Result<Response> {
    let fields = &visit.fields;
    let verb = fields.chosen("verb")?.ok_or_else(|| api::give("a verb"))?;
    let id = || fields.required::<MinionId>("id");
    let ids = || id().map(|id| Ids { id: Some(id), glob: None });
    let key = || id().map(|id| Key { id, fingerprint: None });
    // A button stands for the key that was shown beside it, so none goes without a fingerprint.
    let shown = || {
        id().and_then(|id| {
            Ok(Keys { id: Some(id), fingerprint: Some(fields.required("fingerprint")?), glob: None })
        })
    };
    match verb {
        Verb::Approve => carry_out(&visit, verb, api::Approve { keys: shown()?, missing: false }).await,
        Verb::Decline => carry_out(&visit, verb, api::Decline(shown()?)).await,
        Verb::Retire => carry_out(&visit, verb, api::Retire(shown()?)).await,
        Verb::Restore => {
            carry_out(&visit, verb, api::Restore { keys: shown()?, replace: true, ..Default::default() })
                .await
        }
        Verb::Ban => carry_out(&visit, verb, api::Ban(key()?)).await,
        Verb::Unban => carry_out(&visit, verb, api::Unban(key()?)).await,
        Verb::Protect => carry_out(&visit, verb, api::Protect(ids()?)).await,
        Verb::Unprotect => carry_out(&visit, verb, api::Unprotect(ids()?)).await,
        Verb::Move => {
            let pool = fields.typed("pool")?.ok_or_else(|| api::give("a pool"))?;
            carry_out(&visit, verb, api::SetPool { pool, ids: ids()? }).await
        }
        Verb::Rotate => {
            carry_out(
                &visit,
                verb,
                api::RotateKeys { id: Some(id()?), glob: None, older_than: None, cancel: false },
            )
            .await
        }
        Verb::Pause => carry_out(&visit, verb, api::Pause {}).await,
        Verb::Resume => carry_out(&visit, verb, api::Resume { pool: None }).await,
    }
}

async fn carry_out<T: Clone>(visit: &Visit, verb: Verb, request: T) -> Result<Response>
where
    Instruction<T>: Answer + Request<Reply = Changes>,
{
    let fields = &visit.fields;
    let id = fields.required::<MinionId>("id").ok().map(|id| Link::from(&id));
    let (tab, back) = match (fields.chosen("back")?, &id) {
        (Some(Back::Approvals), _) => ("/approvals", fields.link("/approvals", &["q"], &[])),
        (Some(Back::Machine), Some(id)) => ("/machines", id.href.clone()),
        _ => ("/", "/".into()),
    };
    let mut manner =
        Manner { reason: fields.typed("reason")?, confirm: fields.typed("confirm")?, ..Manner::default() };
    if manner.confirm.is_none() {
        let preview = Manner { preview: true, ..Manner::default() };
        let preview = visit.ask(Instruction { request: request.clone(), manner: preview }).await?;
        if verb == Verb::Approve && !preview.changed.is_empty() {
            check_holder_was_shown(visit).await?;
        }
        // An approver can take no live machine's key, so there is nothing to warn of.
        let displaces = (!preview.warnings.is_empty() && visit.caller.access.role == Role::Admin)
            .then_some("The machine that has this id now will be locked out.");
        if let Some(lead) = verb.caution().or(displaces) {
            let kept = ["verb", "id", "fingerprint", "back", "q"];
            let name = preview.preview.as_deref().filter(|_| !preview.changed.is_empty());
            return render(Review {
                frame: visit.frame(tab),
                title: format!("{}: {}", verb.label(), id.as_ref().map_or("saltward", |id| &id.text)),
                lead,
                action: name.map(|name| fields.link("/order", &kept, &[("confirm", name)])),
                report: Report::of(&preview),
                button: verb.label().into(),
                reason: fields.text("reason").into(),
                back,
            });
        }
        manner.confirm = preview.preview;
    }
    Ok(visit.done(Report::of(&visit.ask(Instruction { request, manner }).await?), &back))
}

/// A screen may be hours old. This follows the preview, which holds the order to the holder from then on.
async fn check_holder_was_shown(visit: &Visit) -> Result<()> {
    let id: MinionId = visit.fields.required("id")?;
    let holder = visit.view(move |cx| Ok(cx.holder(&id)?.and(cx.roster.get(&id)))).await?;
    if holder.is_none_or(|it| it.fingerprint.to_string() == visit.fields.text("holder")) {
        return Ok(());
    }
    let cause = "another key has got this id since that screen was loaded, so nothing was done";
    Err(Kind::Refused.because("overtaken", cause).next("Load the screen afresh, and decide again."))
}
