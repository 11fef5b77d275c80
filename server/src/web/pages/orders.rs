//! What the buttons do. An order that takes a key away is shown first, and then does no more than was shown.

use axum::response::Response;
use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;
use serde::{Deserialize, Serialize};

use crate::api::{self, Changes, Ids, Instruction, Key, Keys};
use crate::daemon::operations::Answer;
use crate::web::fields::{Fields, link};
use crate::web::frame::{Report, Review, render};
use crate::web::parts::Link;
use crate::web::shown::digest_of_bars;
use crate::web::visit::{Confirmed, OVERTAKEN, Visit};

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
    // A button stands for the key that was shown beside it, so none goes without a fingerprint.
    let shown = || {
        id().and_then(|id| {
            Ok(Keys { id: Some(id), fingerprint: Some(fields.required("fingerprint")?), glob: None })
        })
    };
    let response = match verb {
        Verb::Approve => carry_out(&visit, verb, api::Approve { keys: shown()?, missing: false }).await,
        Verb::Decline => carry_out(&visit, verb, api::Decline(shown()?)).await,
        Verb::Retire => carry_out(&visit, verb, api::Retire(shown()?)).await,
        Verb::Restore => {
            carry_out(&visit, verb, api::Restore { keys: shown()?, replace: true, ..Default::default() })
                .await
        }
        Verb::Ban => carry_out(&visit, verb, api::Ban(Key { id: id()?, fingerprint: None })).await,
        Verb::Unban => {
            let key = Key { id: id()?, fingerprint: fields.typed("fingerprint")? };
            carry_out(&visit, verb, api::Unban(key)).await
        }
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
    };
    response.map_err(in_the_pages_words)
}

/// The server's own advice is a command.
fn in_the_pages_words(failure: Failure) -> Failure {
    if failure.code != "declined" {
        return failure;
    }
    Failure { message: "this key has been declined, so it was not let in".into(), ..failure }
        .next("If that was a mistake, an admin can lift the decline on the machine's own screen.")
}

async fn carry_out<T: Clone>(visit: &Visit, verb: Verb, request: T) -> Result<Response>
where
    Instruction<T>: Answer<Reply = Changes>,
{
    let name = match visit.fields.typed("confirm")? {
        Some(name) => name,
        None => {
            let preview = visit.preview(request.clone()).await?;
            if !preview.changed.is_empty() {
                check_screen_is_current(visit, verb).await?;
            }
            // To confirm a preview is to say yes to its warnings, so only a person may do that.
            if verb.caution().is_some() || !preview.warnings.is_empty() {
                return review(visit, verb, &preview, None);
            }
            preview.preview.unwrap_or_default()
        }
    };
    match visit.confirm(request.clone(), name).await? {
        Confirmed::Done(changes) => Ok(visit.done(Report::of(&changes), &way_back(&visit.fields)?.href)),
        Confirmed::Overtaken(cause) => review(visit, verb, &visit.preview(request).await?, Some(cause)),
    }
}

fn review(visit: &Visit, verb: Verb, preview: &Changes, overtaken: Option<String>) -> Result<Response> {
    let fields = &visit.fields;
    let back = way_back(fields)?;
    let subject = fields.required::<MinionId>("id").map_or_else(|_| "saltward".into(), |id| id.to_string());
    let lead = match verb.caution() {
        Some(caution) => caution,
        None if preview.warnings.is_empty() => "Nothing has changed yet.",
        None => "The machine that has this id now will be locked out.",
    };
    let action = match &preview.preview {
        Some(name) if !preview.changed.is_empty() => {
            let kept = ["verb", "id", "fingerprint", "pool", "back", "q"];
            Some(fields.link("/order", &kept, &[("confirm", name)]))
        }
        _ => None,
    };
    render(Review {
        frame: visit.frame(back.tab),
        title: format!("{}: {subject}", verb.label()),
        lead,
        overtaken,
        action,
        report: Report::of(preview),
        button: verb.label().into(),
        reason: fields.text("reason").into(),
        back: back.href,
    })
}

struct WayBack {
    tab: &'static str,
    href: String,
}

fn way_back(fields: &Fields) -> Result<WayBack> {
    Ok(match (fields.chosen("back")?, fields.required::<MinionId>("id")) {
        (Some(Back::Approvals), _) => {
            WayBack { tab: "/approvals", href: fields.link("/approvals", &["q"], &[]) }
        }
        (Some(Back::Machine), Ok(id)) => WayBack { tab: "/machines", href: Link::from(&id).href },
        _ => WayBack { tab: "/", href: "/".into() },
    })
}

/// A screen may be hours old. This follows the preview, which holds the order to the holder from then on.
async fn check_screen_is_current(visit: &Visit, verb: Verb) -> Result<()> {
    let fields = &visit.fields;
    let change = match verb {
        Verb::Approve | Verb::Protect | Verb::Unprotect | Verb::Move | Verb::Rotate => {
            let id: MinionId = fields.required("id")?;
            let holder = visit.view(move |cx| Ok(cx.holder(&id)?.and(cx.roster.get(&id)))).await?;
            let is_other = holder.is_some_and(|it| it.fingerprint.to_string() != fields.text("holder"));
            is_other.then_some("another key has got this id")
        }
        Verb::Unban => {
            let id: MinionId = fields.required("id")?;
            let rules = visit.view(move |cx| cx.rules(&id)).await?;
            let are_others = digest_of_bars(&rules) != fields.text("bars");
            are_others.then_some("the bans and declines of this id have changed")
        }
        // These name their key by its fingerprint, or show what they would do before they do it.
        Verb::Decline | Verb::Retire | Verb::Restore | Verb::Ban | Verb::Pause | Verb::Resume => None,
    };
    let Some(change) = change else { return Ok(()) };
    let cause = format!("{change} since that screen was loaded, so nothing was done");
    Err(Kind::Refused.because(OVERTAKEN, cause).next("Load the screen afresh, and decide again."))
}
