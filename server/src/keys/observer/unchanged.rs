//! Ruling out the keys that are just as the last server left them. That takes one query for a whole batch, where a
//! look at each takes four.

use std::collections::{BTreeSet, HashMap};

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::Folder;

use crate::registry::Context;

pub struct Unchanged {
    /// Those that need a look, whatever their accepted file holds.
    except: BTreeSet<MinionId>,
}

impl Unchanged {
    pub fn new(cx: &Context) -> Result<Self> {
        let mut except = cx.key_store.ids_in(&[Folder::Pending, Folder::Denied, Folder::Rejected])?;
        except.extend(cx.seen_unaccepted()?.into_iter().map(|file| file.minion));
        except.extend(cx.ids_with_work()?.into_iter().chain(cx.holders_of_banned_keys()?));
        except.extend(cx.findings().vanished.iter().cloned());
        Ok(Self { except })
    }

    /// The rest of `ids`, which must be a stretch of all ids, in order.
    pub fn leave_out(&self, cx: &Context, ids: &[MinionId]) -> Result<Vec<MinionId>> {
        let Some((first, last)) = ids.first().zip(ids.last()) else { return Ok(Vec::new()) };
        let known: HashMap<_, _> = cx.holders_as_seen(first, last)?.into_iter().collect();
        let is_unchanged = |id: &MinionId| {
            let file = || cx.key_store.read_one(Folder::Accepted, id).ok().flatten().flatten();
            !self.except.contains(id) && known.get(id).is_some_and(|key| file().as_ref() == Some(key))
        };
        Ok(ids.iter().filter(|id| !is_unchanged(id)).cloned().collect())
    }
}
