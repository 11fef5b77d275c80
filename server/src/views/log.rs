//! The log, as far as the operator may know it.

use saltward_base::Result;

use crate::api::ReadLog;
use crate::model::Entry;
use crate::policy::access;
use crate::registry::Context;

/// How many entries one reply holds.
const LONGEST_PAGE: u64 = 2000;

/// How many are read at once for a glob, at the least. SQL finds ids that only nearly match it too.
const MIN_READ_FOR_A_GLOB: u64 = 200;

/// The only message that names another id than its entry's. That id follows.
pub const BANNED_UNDER: &str = "an operator banned its key under the id ";

/// An entry with no id is about the whole fleet, so a glob hides it too.
pub fn page(cx: &Context, mut filter: ReadLog) -> Result<Vec<Entry>> {
    filter.id.iter().try_for_each(|id| access::check_id(&cx.access, id))?;
    let most = filter.limit.unwrap_or(LONGEST_PAGE).clamp(1, LONGEST_PAGE);
    let (glob, mut page) = (cx.access.reach.glob(), Vec::new());
    let at_once = if glob.is_some() { most.max(MIN_READ_FOR_A_GLOB) } else { most };
    while (page.len() as u64) < most {
        let found = cx.search_log(&filter, glob, cx.now, at_once)?;
        let last = found.last().filter(|_| found.len() as u64 == at_once).map(|last| last.seq);
        let visible = found.into_iter().filter(|entry| entry.id.as_ref().is_none_or(|id| cx.may_see(id)));
        page.extend(visible.map(|entry| censored(cx, entry)));
        match last {
            Some(last) if filter.newest_first => filter.before = Some(last),
            Some(last) => filter.after = last,
            None => break,
        }
    }
    page.truncate(most as usize);
    Ok(page)
}

pub(super) fn censored(cx: &Context, entry: Entry) -> Entry {
    if cx.access.reach.is_whole() || !entry.message.starts_with(BANNED_UNDER) {
        return entry;
    }
    Entry { message: "an operator banned its key under another id".into(), reason: None, ..entry }
}
