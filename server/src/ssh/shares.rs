//! Keeping what each pool is told of SSH keys in step with its incarnations.

use std::sync::Arc;

use saltward_base::Result;
use saltward_proto::ssh::Member;
use saltward_proto::{KeyId, MinionId, PoolName};

use super::trust_list::TrustList;
use crate::model::{Ending, Incarnation, Publication, Share};
use crate::policy::ssh::{self, NameFacts};
use crate::registry::{Change, Context, Touched, Transaction};

/// What the trust list is to be told once the transaction has committed.
#[derive(Default)]
pub struct News {
    shares: Vec<Share>,
    published: Vec<(MinionId, Option<(KeyId, KeyId)>)>,
}

pub fn react(tx: &Transaction, touched: &Touched) -> Result<News> {
    let mut news = News::default();
    for change in &touched.changes {
        match change {
            Change::Ended(old, how) => news.withdraw_unrecorded_trust(tx, old, *how)?,
            Change::Began { new, rotated_from: Some(old), .. } => {
                tx.publication(old)?.iter().try_for_each(|keys| tx.save_publication(&new.id, keys))?
            }
            _ => {}
        }
    }
    // Coming or going, a machine changes whether its neighbours' names are theirs alone.
    let mut ids = touched.ids.clone();
    for id in &touched.ids {
        ids.extend(tx.case_twins(id)?);
        for source in tx.sources_of(id)? {
            ids.extend(tx.publishers_at(source)?);
        }
    }
    ids.iter().try_for_each(|id| news.update_shares(tx, id)).map(|()| news)
}

impl News {
    pub fn tell(self, trust_list: &TrustList) {
        self.published.into_iter().for_each(|(id, published)| trust_list.set_published(&id, published));
        trust_list.record(self.shares);
    }

    fn update_shares(&mut self, tx: &Transaction, id: &MinionId) -> Result<()> {
        let holder = tx.stored_holder(id)?;
        self.published.push((id.clone(), published(tx, holder.as_ref())?));
        let holder = holder.filter(|it| it.managed && tx.settings.pool(&it.pool).share_ssh_keys);
        let member = holder.as_ref().map_or(Ok(None), |holder| member(tx, holder))?;
        let mut wanted =
            holder.zip(member).map(|(holder, member)| share(&holder.pool, &holder, Some(member)));
        for old in tx.trusted_shares(id)? {
            match wanted.as_ref().filter(|new| (&new.pool, new.key) == (&old.pool, old.key)) {
                Some(new) if new.member == old.member => wanted = None,
                Some(_) => {}
                None => self.save(tx, Share { member: None, ..old })?,
            }
        }
        wanted.map_or(Ok(()), |share| self.save(tx, share))
    }

    /// After a backup was restored, a pool may trust a machine without this registry knowing. So every
    /// pool is told when an operator ends one, or when one ends that this registry never saw enrol.
    fn withdraw_unrecorded_trust(&mut self, tx: &Transaction, old: &Incarnation, how: Ending) -> Result<()> {
        if old.token.is_some() && !matches!(how, Ending::Banned | Ending::Retired | Ending::Revoked) {
            return Ok(());
        }
        let recorded = tx.trusted_shares(&old.minion)?;
        let is_recorded =
            |pool| recorded.iter().any(|share| (&share.pool, share.key) == (pool, old.key.id()));
        let sharing = tx.settings.pools.keys().filter(|pool| tx.settings.pool(pool).share_ssh_keys);
        sharing.filter(|pool| !is_recorded(pool)).try_for_each(|pool| self.save(tx, share(pool, old, None)))
    }

    /// Gives `share` the next stamp: milliseconds by the wall clock, unless that would not be later.
    fn save(&mut self, tx: &Transaction, share: Share) -> Result<()> {
        let wall = u64::try_from(tx.now.wall.as_millisecond()).unwrap_or(0);
        let share = Share { stamp: wall.max(tx.last_stamp()? + 1), ..share };
        tx.note_change(&share.id)?;
        tx.save_share(&share).map(|()| self.shares.push(share))
    }
}

fn share(pool: &PoolName, of: &Incarnation, member: Option<Member>) -> Share {
    let member = member.map(Arc::new);
    Share { pool: pool.clone(), id: of.minion.clone(), key: of.key.id(), stamp: 0, member }
}

/// Takes over what the registry says of the `changed` ids, or of all.
pub fn follow(cx: &Context, trust_list: &TrustList, changed: Option<Vec<MinionId>>) -> Result<()> {
    let after = changed.as_ref().map_or(0, |_| trust_list.last_stamp());
    for id in changed.map_or_else(|| cx.publishers(), Ok)? {
        trust_list.set_published(&id, published(cx, cx.stored_holder(&id)?.as_ref())?);
    }
    let (mut shares, horizons) = (cx.shares_after(after)?, cx.ssh_horizons()?);
    if horizons.iter().any(|&(_, horizon)| horizon > trust_list.last_stamp()) {
        shares = cx.shares_after(0)?;
        trust_list.clear();
    }
    trust_list.record(shares);
    trust_list.forget_departures(horizons);
    Ok(())
}

/// The Salt key of `holder`, and the digest of what it has published.
fn published(cx: &Context, holder: Option<&Incarnation>) -> Result<Option<(KeyId, KeyId)>> {
    let Some(holder) = holder.filter(|holder| holder.managed) else { return Ok(None) };
    Ok(cx.publication(&holder.id)?.map(|publication| (holder.key.id(), publication.keys.digest())))
}

/// What `holder` has published, under the names that it may use.
pub fn member(cx: &Context, holder: &Incarnation) -> Result<Option<Member>> {
    let Some(Publication { keys, source, source_is_own }) = cx.publication(&holder.id)? else {
        return Ok(None);
    };
    let source_is_shared = source.map_or(Ok(Vec::new()), |source| cx.publishers_at(source))?.len() > 1;
    // The name stays with whoever had it first, so that a newcomer cannot take it away.
    let (id, mut has_older_case_twin) = (&holder.minion, false);

    for twin in cx.case_twins(id)? {
        has_older_case_twin |= cx.first_began(&twin)? < cx.first_began(id)?;
    }
    let facts = NameFacts { source, source_is_own, source_is_shared, has_older_case_twin };
    Ok(Some(Member { id: id.clone(), names: ssh::names(id, facts), keys }))
}
