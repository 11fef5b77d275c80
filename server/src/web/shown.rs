//! What a screen showed. It may be hours old when one of its buttons is pressed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use saltward_base::lock;
use saltward_proto::{KeyId, MinionId};

use crate::daemon::parts::caller::Caller;
use crate::model::Rule;
use crate::registry::Context;

/// Stands for an id's bans and declines, in the link of a button that lifts them.
pub fn digest_of_bars(rules: &[Rule]) -> String {
    let bar = |rule: &Rule| match rule {
        Rule::BanId => Some("ban".to_owned()),
        Rule::BanKey(key) => Some(format!("ban {key}")),
        Rule::Decline(key) => Some(format!("decline {key}")),
        Rule::Protect => None,
    };
    let mut bars: Vec<String> = rules.iter().filter_map(bar).collect();
    bars.sort();
    KeyId::of(bars.join("\n").as_bytes()).to_string()
}

/// The keys that the preview of a prune listed, as they were then.
pub struct ShownPrune {
    preview: String,
    keys: Vec<(MinionId, Option<Standing>)>,
}

#[derive(Clone, Copy)]
struct Standing {
    key: KeyId,
    last_seen: Option<Timestamp>,
    is_protected: bool,
}

impl Standing {
    fn of(cx: &Context, id: &MinionId) -> Option<Self> {
        let member = cx.roster.get(id)?;
        Some(Self {
            key: member.key,
            last_seen: member.record.life.last_seen,
            is_protected: member.record.protected,
        })
    }
}

impl ShownPrune {
    pub fn new(cx: &Context, preview: String, ids: Vec<MinionId>) -> Self {
        let with_standing = |id| {
            let standing = Standing::of(cx, &id);
            (id, standing)
        };
        Self { preview, keys: ids.into_iter().map(with_standing).collect() }
    }

    /// The first thing that is no longer as it was shown, as a sentence.
    pub fn first_change(&self, cx: &Context) -> Option<String> {
        self.keys.iter().find_map(|(id, then)| {
            let change = match (then, Standing::of(cx, id)) {
                (_, None) => "has lost its key",
                (Some(then), Some(now)) if then.key == now.key => {
                    if now.is_protected && !then.is_protected {
                        "has been protected"
                    } else if now.last_seen != then.last_seen {
                        "has shown life"
                    } else {
                        return None;
                    }
                }
                _ => "has got another key",
            };
            Some(format!("{id} {change} since you were asked."))
        })
    }
}

/// Only each operator's latest, since one can be as large as the fleet.
#[derive(Default)]
pub struct ShownPrunes(Mutex<HashMap<Arc<str>, ShownPrune>>);

impl ShownPrunes {
    pub fn keep(&self, caller: &Caller, shown: ShownPrune) {
        lock(&self.0).insert(caller.name.clone(), shown);
    }

    pub fn take(&self, caller: &Caller, preview: &str) -> Option<ShownPrune> {
        lock(&self.0).remove(&caller.name).filter(|shown| shown.preview == preview)
    }
}
