//! Why a join rule does not take a proof, in words for the operator.

use saltward_base::text;

use crate::model::JoinRule;
use crate::policy::proofs::Mismatch;

/// How many characters of a claim are quoted.
pub const MOST_QUOTED: usize = 100;

pub fn mismatch(rule: &JoinRule, mismatch: &Mismatch) -> String {
    match mismatch {
        Mismatch::Claim { pointer, found } => {
            let wanted = text::first_few(rule.claims.get(pointer).into_iter().flatten());
            match found {
                Some(found) => format!(
                    "the claim {pointer} is {}, and the rule wants {wanted}",
                    text::excerpt(found, MOST_QUOTED)
                ),
                None => format!("the claim {pointer} is missing, and the rule wants {wanted}"),
            }
        }
        Mismatch::Lacks(pointer) => {
            format!("the claim {pointer} is missing or empty, and the rule's id or machine needs it")
        }
        Mismatch::UnfitId(why) => format!("its claims give no id: {}", text::excerpt(why, 2 * MOST_QUOTED)),
        Mismatch::UnfitMachine => {
            "its claims give a machine that is empty, too long, or has a control character".into()
        }
        Mismatch::OtherId(id) => format!("its claims give the id {id}"),
        Mismatch::OutsideGlob(id) => {
            format!("the id {id} is outside the rule's match, {}", text::first_few(&rule.glob))
        }
        Mismatch::Audience => match &rule.audience {
            Some(fixed) => format!("the claim /aud is not {fixed}"),
            None => "the claim /aud was made for another key, id or server".into(),
        },
    }
}
