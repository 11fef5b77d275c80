//! What there is: keys by state, and pools.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use saltward_base::Result;
use saltward_base::span::Limit;
use saltward_proto::{KeyId, MinionId, PoolName};
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use crate::api::{Flag, KeyRow, List, PoolRow, State};
use crate::model::{Hold, Incarnation, Rule};
use crate::policy::enrolment::File;
use crate::roster::Member;

impl Guardian {
    pub fn list(&self, filter: &List) -> Result<Vec<KeyRow>> {
        let shared = self.shared_keys();
        let is_unseen = |member: &Member| {
            filter.unseen_for.is_none_or(|span| member.record.life.silence(self.now.listened) >= span.0)
        };
        let matches = |id: &MinionId| filter.glob.as_ref().is_none_or(|glob| glob.matches(id));
        let mut rows: Vec<_> = self
            .roster
            .members()
            .iter()
            .filter(|(id, member)| matches(id) && is_unseen(member))
            .map(|(id, member)| self.holder_row(id, member, shared.contains_key(&member.key)))
            .collect();
        if filter.unseen_for.is_none() {
            rows.extend(self.unaccepted_rows()?);
        }
        if filter.state == Some(State::Retired) {
            let departed = self.registry.departed_since(Timestamp::MIN)?;
            rows.extend(departed.iter().map(|old| self.past_row(old, State::Retired)));
        }
        rows.retain(|row| {
            matches(&row.id)
                && filter.state.is_none_or(|state| state == row.state)
                && (filter.pool.is_none() || filter.pool == row.pool)
        });
        rows.sort_by(|a, b| (&a.id, a.state).cmp(&(&b.id, b.state)));
        Ok(rows)
    }

    pub fn counts(&self) -> Result<BTreeMap<State, usize>> {
        let listed = State::ALL.iter().filter(|&&state| state != State::Retired);
        let mut counts: BTreeMap<_, _> = listed.map(|&state| (state, 0)).collect();
        let mut count = |state| *counts.entry(state).or_default() += 1;
        self.unaccepted_rows()?.iter().for_each(|row| count(row.state));
        self.roster.members().values().for_each(|member| count(self.state_of(member)));
        Ok(counts)
    }

    pub fn pools(&mut self) -> Result<Vec<PoolRow>> {
        self.check_brakes()?;
        let named = self.settings.pools.keys().cloned().chain([PoolName::default()]);
        let mut sizes: BTreeMap<_, (usize, usize)> = named.map(|pool| (pool, (0, 0))).collect();
        for member in self.roster.members().values() {
            let (members, alive) = sizes.entry(member.pool.clone()).or_default();
            *members += 1;
            *alive += usize::from(self.state_of(member) == State::Alive);
        }
        let row = |(pool, (members, alive))| {
            let (policy, braked) = (self.settings.pool(&pool), self.vigil.brakes.contains_key(&pool));
            PoolRow {
                pool,
                members,
                alive,
                replace_after: Limit(policy.replace_after),
                retire_after: Limit(policy.retire_after),
                braked,
            }
        };
        Ok(sizes.into_iter().map(row).collect())
    }

    /// The keys that are accepted for several ids.
    pub(super) fn shared_keys(&self) -> BTreeMap<KeyId, BTreeSet<MinionId>> {
        let members = self.roster.members();
        let mut first = HashMap::with_capacity(members.len());
        let mut shared: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (id, member) in members.iter() {
            if let Some(other) = first.insert(member.key, id) {
                shared.entry(member.key).or_default().extend([id.clone(), other.clone()]);
            }
        }
        shared
    }

    fn state_of(&self, member: &Member) -> State {
        match &member.record {
            record if !record.managed => State::Unmanaged,
            record if record.life.is_beating(self.now.listened) => State::Alive,
            _ => State::Silent,
        }
    }

    pub(super) fn holder_row(&self, id: &MinionId, member: &Member, shares_key: bool) -> KeyRow {
        let (life, file) = (&member.record.life, self.lookout.file(id));
        let flags = [
            (Flag::Clone, life.is_clone(self.now.listened)),
            (Flag::SharedKey, shares_key),
            (Flag::Overwritten, member.unexplained || matches!(file, File::Overwritten(_))),
            (Flag::Protected, member.record.protected),
            (Flag::AgentSilent, life.outlives_its_agent(self.now.listened)),
            (Flag::Vanished, file == File::Vanished),
        ];
        let flags = flags.into_iter().filter(|(_, applies)| *applies).map(|(flag, _)| flag).collect();
        KeyRow {
            id: id.clone(),
            state: self.state_of(member),
            fingerprint: Some(member.fingerprint.clone()),
            pool: Some(member.pool.clone()),
            last_seen: life.last_seen,
            flags,
        }
    }

    pub(super) fn past_row(&self, old: &Incarnation, state: State) -> KeyRow {
        KeyRow {
            pool: Some(old.pool.clone()),
            last_seen: old.life.last_seen,
            ..self.bare_row(&old.minion, state, Some(&old.key))
        }
    }

    pub(super) fn hold_row(&self, hold: &Hold) -> Result<KeyRow> {
        let token = hold.token.as_deref().map(|token| self.registry.token(token)).transpose()?.flatten();
        let flags = hold.waiting.then_some(Flag::Waiting).into_iter().collect();
        Ok(KeyRow {
            pool: token.map(|token| token.pool),
            flags,
            ..self.bare_row(&hold.minion, State::Held, Some(&hold.key))
        })
    }

    pub(super) fn bare_row(&self, id: &MinionId, state: State, key: Option<&KeyText>) -> KeyRow {
        let fingerprint = key.map(|key| self.fingerprint(key));
        KeyRow { id: id.clone(), state, fingerprint, pool: None, last_seen: None, flags: Vec::new() }
    }

    fn unaccepted_rows(&self) -> Result<Vec<KeyRow>> {
        let files = self.registry.seen_unaccepted()?;
        let mut rows: Vec<_> = files
            .iter()
            .map(|(id, (folder, key))| self.bare_row(id, state_in(*folder), key.as_ref()))
            .collect();
        for hold in self.registry.all_holds()? {
            rows.push(self.hold_row(&hold)?);
        }
        let rules = self.registry.all_rules()?;
        for rules in rules.chunk_by(|a, b| a.0 == b.0) {
            let id = &rules[0].0;
            let archived = self.registry.archived(id)?;
            let before = rows.len();
            for (_, rule) in rules {
                let Rule::BanKey(key) = *rule else { continue };
                rows.push(match self.registry.incarnation(id, key)? {
                    Some(old) => self.past_row(&old, State::Banned),
                    None => self.bare_row(
                        id,
                        State::Banned,
                        archived.iter().find(|archived| archived.id() == key),
                    ),
                });
            }
            if rows.len() == before && rules.iter().any(|(_, rule)| *rule == Rule::BanId) {
                rows.push(self.bare_row(id, State::Banned, None));
            }
        }
        Ok(rows)
    }
}

pub(super) fn state_in(folder: Folder) -> State {
    match folder {
        Folder::Accepted => State::Unmanaged,
        Folder::Pending => State::Pending,
        Folder::Denied => State::Denied,
        Folder::Rejected => State::Rejected,
    }
}
