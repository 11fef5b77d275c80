//! One page of the keys that match a search. Only that page's rows are made, however large the fleet.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;

use saltward_base::{Kind, Result};
use saltward_proto::{IdGlob, MinionId, PoolName};
use saltward_salt::FingerprintPrefix;

use super::charts::Age;
use super::rows;
use crate::api::{KeyRow, State};
use crate::registry::Context;
use crate::roster::Member;

#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Part of an id, a glob, or the start of an address or of a fingerprint.
    pub text: String,
    pub state: Option<State>,
    pub pool: Option<PoolName>,
    /// Only accepted keys of that age.
    pub seen: Option<Age>,
}

pub struct Found {
    pub rows: Vec<KeyRow>,
    pub total: usize,
    /// Every pool that has a member, whatever the search.
    pub pools: BTreeSet<PoolName>,
}

enum Hit {
    Holder,
    Retired,
    Row(Box<KeyRow>),
}

/// Returns the rows at the places in `page`, by id.
pub fn find(cx: &Context, search: &Search, page: Range<usize>) -> Result<Found> {
    if search.text.len() > IdGlob::MAX_BYTES {
        let cause = format!("a search may have at most {} bytes", IdGlob::MAX_BYTES);
        return Err(Kind::Usage.because("too-large", cause).next("Go back, and search for less."));
    }
    let (needle, mut pools) = (Needle::new(&search.text), BTreeSet::new());
    let mut hits = if search.seen.is_none() { other_hits(cx, search, &needle)? } else { Vec::new() };
    // However the others fall among them, only these holders can be on the page.
    let (others, mut holders) = (hits.len(), 0);
    let near = page.start.saturating_sub(others)..page.end;
    cx.roster.each(&cx.access.reach, |id, member| {
        if !pools.contains(&member.pool) {
            pools.insert(member.pool.clone());
        }
        if search.admits(rows::state_of(cx, member), Some(&member.pool))
            && search.seen.is_none_or(|age| age == Age::of_member(cx, member))
            && needle.is_in_member(id, member)
        {
            hits.extend(near.contains(&holders).then(|| (id.clone(), Hit::Holder)));
            holders += 1;
        }
    });
    hits.sort_by(|a, b| (&a.0, !matches!(a.1, Hit::Holder)).cmp(&(&b.0, !matches!(b.1, Hit::Holder))));
    let mut rows = Vec::new();
    for (id, hit) in hits.into_iter().skip(page.start - near.start.min(holders)).take(page.len()) {
        rows.extend(match hit {
            Hit::Holder => cx.roster.get(&id).map(|member| rows::one_holder(cx, &id, &member)).transpose()?,
            Hit::Retired => {
                cx.latest_incarnation(&id)?.map(|old| rows::past(cx, &old, State::Retired)).transpose()?
            }
            Hit::Row(row) => Some(*row),
        });
    }
    Ok(Found { rows, total: others + holders, pools })
}

impl Search {
    fn admits(&self, state: State, pool: Option<&PoolName>) -> bool {
        self.state.is_none_or(|it| it == state) && self.pool.as_ref().is_none_or(|it| Some(it) == pool)
    }
}

/// The keys that are not accepted.
fn other_hits(cx: &Context, search: &Search, needle: &Needle) -> Result<Vec<(MinionId, Hit)>> {
    let mut hits = Vec::new();
    let mut add = |row: KeyRow, is_hit: bool| {
        let is_hit = search.admits(row.state, row.pool.as_ref()) && (is_hit || needle.is_in_row(&row));
        hits.extend(is_hit.then(|| (row.id.clone(), Hit::Row(row.into()))));
    };
    for file in cx.seen_undeclined()?.iter().filter(|file| cx.may_see(&file.minion)) {
        let key = needle.fingerprint.as_ref().zip(file.key.as_ref());
        add(
            rows::file(cx, file),
            key.is_some_and(|(it, key)| it.matches_start(key.file_fingerprint(cx.salt.hash_type).start())),
        );
    }
    let bans_and_holds = rows::holds_and_bans(cx)?;
    let banned: BTreeSet<_> =
        bans_and_holds.iter().filter(|it| it.state == State::Banned).map(|it| it.id.clone()).collect();
    bans_and_holds.into_iter().for_each(|row| add(row, false));
    // As in `list`, the retired are shown only to someone who looks for them. A banned key has its row already.
    let is_shown = |id: &MinionId| cx.may_see(id) && !banned.contains(id);
    if let Some(address) = needle.address {
        let mut departed = cx.departed_from(address)?.into_iter().filter(|old| is_shown(&old.minion));
        departed.try_for_each(|old| rows::past(cx, &old, State::Retired).map(|row| add(row, true)))?;
    }
    if search.state.map_or(!needle.text.is_empty(), |state| state == State::Retired) {
        let part = if needle.glob.is_some() { "" } else { &needle.text };
        let ids = cx.departed_ids(part, search.pool.as_ref())?.into_iter();
        hits.extend(ids.filter(|id| is_shown(id) && needle.is_in_id(id)).map(|id| (id, Hit::Retired)));
    }
    Ok(hits)
}

struct Needle {
    /// In lower case.
    text: String,
    glob: Option<IdGlob>,
    fingerprint: Option<FingerprintPrefix>,
    address: Option<IpAddr>,
    may_start_an_address: bool,
}

impl Needle {
    fn new(text: &str) -> Self {
        let glob = text.trim().parse().ok().filter(|_| text.contains(['*', '?', '[']));
        let text = text.trim().to_ascii_lowercase();
        let is_of =
            |more: fn(char) -> bool, mark| text.contains(mark) && text.chars().all(|c| c == mark || more(c));
        // Eight bytes of a fingerprint would pass for an IPv6 address, of a range that is not in use.
        let is_in_bytes = text.split(':').take(3).filter(|part| part.len() == 2).count() == 3;
        Self {
            // A few hex digits alone are more likely part of an id.
            fingerprint: text
                .parse()
                .ok()
                .filter(|it: &FingerprintPrefix| text.contains(':') || it.digits() >= 8),
            address: text.parse().ok().filter(|_| !is_in_bytes),
            may_start_an_address: is_of(|c| c.is_ascii_digit(), '.')
                || (!is_in_bytes && is_of(|c| c.is_ascii_hexdigit(), ':')),
            text,
            glob,
        }
    }

    fn is_in_id(&self, id: &MinionId) -> bool {
        let (name, text) = (id.as_str().as_bytes(), self.text.as_bytes());
        text.is_empty()
            || name.windows(text.len()).any(|part| part.eq_ignore_ascii_case(text))
            || self.glob.as_ref().is_some_and(|glob| glob.matches(id))
    }

    fn is_in_address(&self, address: &IpAddr) -> bool {
        match self.address {
            Some(whole) => whole == *address,
            None => {
                address.is_ipv6() == self.text.contains(':') && address.to_string().starts_with(&self.text)
            }
        }
    }

    fn is_in_member(&self, id: &MinionId, member: &Member) -> bool {
        let addresses =
            || member.machine.grains.iter().flat_map(|it| &it.addresses).chain(&member.record.life.address);
        let is_key =
            |it: &FingerprintPrefix| member.fingerprint_starts.iter().any(|&start| it.matches_start(start));
        self.is_in_id(id)
            || self.fingerprint.as_ref().is_some_and(is_key)
            || (self.may_start_an_address && addresses().any(|it| self.is_in_address(it)))
    }

    fn is_in_row(&self, row: &KeyRow) -> bool {
        self.is_in_id(&row.id)
            || self
                .fingerprint
                .as_ref()
                .zip(row.fingerprint.as_ref())
                .is_some_and(|(it, key)| it.matches_start(key.start()))
            || (self.may_start_an_address && row.machine.addresses.iter().any(|it| self.is_in_address(it)))
    }
}
