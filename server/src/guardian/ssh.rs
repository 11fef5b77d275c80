//! Keeping what each pool is told of SSH keys in step with its incarnations.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use saltward_base::{Kind, Result, text};
use saltward_proto::ssh::{MOST_KEYS, Member, Publish};
use saltward_proto::{KeyId, MinionId, PoolName};

use super::Guardian;
use crate::api::SshMember;
use crate::model::{Ending, Event, Incarnation, Publication, Share};
use crate::policy::ssh::{self, NameFacts};

/// What a transaction has to tell the trust_list once it has committed.
#[derive(Default)]
pub(super) struct SshNews {
    shares: Vec<Share>,
    published: Vec<(MinionId, Option<(KeyId, KeyId)>)>,
}

impl Guardian {
    pub fn publish_ssh_keys(&mut self, key: KeyId, source: Option<IpAddr>, request: Publish) -> Result<()> {
        let Publish { id, keys, addresses } = request;
        if keys.count() > MOST_KEYS {
            let cause =
                format!("{id} has {} SSH keys, and at most {MOST_KEYS} can be published", keys.count());
            return Err(Kind::Refused
                .because("too-many-keys", cause)
                .next("List fewer users in agent.toml."));
        }
        let publication = Publication {
            keys,
            source,
            source_is_own: source.is_some_and(|source| addresses.contains(&source)),
        };
        self.transaction(|guardian| {
            let holder = guardian.proven_holder(&id, key)?;
            let old = guardian.registry.publication(&holder.id)?;
            if old.as_ref() == Some(&publication) {
                return Ok(());
            }
            guardian.registry.save_publication(&holder.id, &publication)?;
            // Whoever is alone at the address that this machine has left is trusted under it again.
            if let Some(left) = old.and_then(|old| old.source) {
                guardian.uncommitted.touched.extend(guardian.registry.publishers_at(left)?);
            }
            guardian.uncommitted.touched.insert(id.clone());
            let (host, users) = (
                text::count(publication.keys.host.len(), "host key"),
                text::count(publication.keys.users.len(), "user key"),
            );
            guardian
                .log(Event::SshPublished, Some(&id), Some(&holder.key), format!("{host} and {users}"))
                .map(drop)
        })
    }

    /// Works out anew what the pools are told of `ids`, since the settings say which pools share.
    pub fn review_ssh_shares(&mut self, ids: &[MinionId]) -> Result<()> {
        self.transaction(|guardian| {
            guardian.uncommitted.touched.extend(ids.iter().cloned());
            Ok(())
        })
    }

    /// Runs at the end of each transaction, for the ids that it touched.
    pub(super) fn update_ssh_shares(&self, touched: &BTreeSet<MinionId>) -> Result<SshNews> {
        // Coming or going, a machine changes whether its neighbours' names are theirs alone.
        let mut ids = touched.clone();
        for id in touched {
            ids.extend(self.registry.case_twins(id)?);
            for source in self.registry.sources_of(id)? {
                ids.extend(self.registry.publishers_at(source)?);
            }
        }
        let mut news = SshNews::default();
        for id in ids {
            let holder = self.registry.holder(&id)?.filter(|holder| holder.managed);
            let member = holder.as_ref().map(|holder| self.ssh_member(holder)).transpose()?.flatten();
            news.published.push((id.clone(), self.published(&id)?));
            let mut wanted = holder
                .zip(member)
                .filter(|(holder, _)| self.settings.pool(&holder.pool).share_ssh_keys)
                .map(|(holder, member)| Share {
                    pool: holder.pool,
                    id: id.clone(),
                    key: holder.key.id(),
                    stamp: 0,
                    member: Some(Arc::new(member)),
                });
            for old in self.registry.trusted_shares(&id)? {
                match wanted.as_ref().filter(|new| (&new.pool, new.key) == (&old.pool, old.key)) {
                    Some(new) if new.member == old.member => wanted = None,
                    Some(_) => {}
                    None => news.shares.push(self.stamped(Share { member: None, ..old })?),
                }
            }
            news.shares.extend(wanted.map(|share| self.stamped(share)).transpose()?);
        }
        Ok(news)
    }

    /// The Salt key of the incarnation that has `id`, and the digest of what it has published.
    pub(super) fn published(&self, id: &MinionId) -> Result<Option<(KeyId, KeyId)>> {
        let Some(holder) = self.registry.holder(id)?.filter(|holder| holder.managed) else { return Ok(None) };
        Ok(self
            .registry
            .publication(&holder.id)?
            .map(|publication| (holder.key.id(), publication.keys.digest())))
    }

    /// After a backup was restored, a pool may trust a machine without this registry knowing. So every
    /// pool is told when an operator ends one, or when one ends that this registry never saw enrol.
    pub(super) fn withdraw_unrecorded_trust(&mut self, ended: &Incarnation, how: Ending) -> Result<()> {
        if ended.token.is_some() && !matches!(how, Ending::Banned | Ending::Retired | Ending::Revoked) {
            return Ok(());
        }
        let recorded = self.registry.trusted_shares(&ended.minion)?;
        let is_recorded =
            |pool| recorded.iter().any(|share| (&share.pool, share.key) == (pool, ended.key.id()));
        let sharing = self.settings.pools.keys().filter(|pool| self.settings.pool(pool).share_ssh_keys);
        for pool in sharing.filter(|pool| !is_recorded(pool)) {
            let share = self.stamped(Share {
                pool: pool.clone(),
                id: ended.minion.clone(),
                key: ended.key.id(),
                stamp: 0,
                member: None,
            })?;
            self.uncommitted.ssh_shares.push(share);
        }
        Ok(())
    }

    pub(super) fn tell_ledger(&self, earlier: Vec<Share>, news: SshNews) {
        news.published.into_iter().for_each(|(id, published)| self.trust_list.set_published(&id, published));
        self.trust_list.record(earlier.into_iter().chain(news.shares).collect());
    }

    /// Saves `share` with the next stamp: milliseconds by the wall clock, unless that would not be later.
    fn stamped(&self, share: Share) -> Result<Share> {
        let wall = u64::try_from(self.now.wall.as_millisecond()).unwrap_or(0);
        let share = Share { stamp: wall.max(self.registry.last_stamp()? + 1), ..share };
        self.registry.note_change(&share.id)?;
        self.registry.save_share(&share).map(|()| share)
    }

    fn ssh_member(&self, holder: &Incarnation) -> Result<Option<Member>> {
        let Some(Publication { keys, source, source_is_own }) = self.registry.publication(&holder.id)? else {
            return Ok(None);
        };
        let facts = NameFacts {
            source,
            source_is_own,
            source_is_shared: source
                .map(|source| self.registry.publishers_at(source))
                .transpose()?
                .is_some_and(|ids| ids.len() > 1),
            has_older_case_twin: self.has_older_case_twin(holder)?,
        };
        Ok(Some(Member { id: holder.minion.clone(), names: ssh::names(&holder.minion, facts), keys }))
    }

    /// The name stays with whoever had it first, so that a newcomer cannot take it away.
    fn has_older_case_twin(&self, holder: &Incarnation) -> Result<bool> {
        let began =
            |id| Ok::<_, saltward_base::Failure>(self.registry.history(id)?.pop().map(|first| first.began));
        let case_twins = self.registry.case_twins(&holder.minion)?;
        case_twins.iter().try_fold(false, |found, other| Ok(found || began(other)? < began(&holder.minion)?))
    }

    /// Every machine that has published, whether or not its pool shares.
    pub fn ssh_members(&self, only: Option<&PoolName>) -> Result<Vec<SshMember>> {
        let mut members = Vec::new();
        for id in self.registry.publishers()? {
            let Some(holder) = self
                .registry
                .holder(&id)?
                .filter(|holder| holder.managed && only.is_none_or(|pool| *pool == holder.pool))
            else {
                continue;
            };
            let shared = self.settings.pool(&holder.pool).share_ssh_keys;
            members.extend(self.ssh_member(&holder)?.map(|member| SshMember {
                pool: holder.pool,
                shared,
                member,
            }));
        }
        members.sort_by(|a, b| a.pool.cmp(&b.pool));
        Ok(members)
    }
}
