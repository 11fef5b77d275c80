//! Whose agent is to be asked for a new key. It is in memory, so that a heartbeat waits for no disk.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Mutex;

use saltward_base::{lock, text};
use saltward_proto::datagram::Leased;
use saltward_proto::messages::{FullHeartbeat, Rotation};
use saltward_proto::{KeyId, MinionId};

use crate::commands::key_rotation::{Owed, Round};
use crate::model::ListenTime;
use crate::policy::key_rotation::{Step, Tries};
use crate::policy::pace::Pace;
use crate::roster::LONGEST_FAULT;

#[derive(Default)]
pub struct Invitations(Mutex<State>);

#[derive(Default)]
struct State {
    owed: HashMap<MinionId, Invitation>,
    pace: Pace,
    /// False until the registry has been read.
    is_idle: bool,
    failures: HashMap<(MinionId, KeyId), String>,
}

struct Invitation {
    key: KeyId,
    asked_at: ListenTime,
    tries: Tries,
}

impl Invitations {
    pub fn follow(&self, round: Round) {
        let mut state = lock(&self.0);
        let mut known = std::mem::take(&mut state.owed);
        for Owed { id, key, asked_at, has_failed } in round.owed {
            let same = known.remove(&id).filter(|known| known.asked_at == asked_at);
            let mut tries = same.map(|same| same.tries).unwrap_or_default();
            tries.has_failed = has_failed || state.failures.contains_key(&(id.clone(), key));
            state.owed.insert(id, Invitation { key, asked_at, tries });
        }
        state.is_idle = !round.is_under_way;
    }

    pub fn is_under_way(&self) -> bool {
        !lock(&self.0).is_idle
    }

    /// Whether the answer to this heartbeat, from the holder of `key`, is to ask for a new one.
    pub fn is_turn_of(
        &self,
        key: KeyId,
        full: &FullHeartbeat,
        per_minute: NonZeroU32,
        now: ListenTime,
    ) -> bool {
        let id = &full.beat.id;
        // Every heartbeat needs this lock, so the agent's text is cut before it is taken.
        let fault = full.rotation_fault.as_ref().map(|fault| text::excerpt(fault, LONGEST_FAULT));
        let State { owed, pace, failures, .. } = &mut *lock(&self.0);
        let Some(Invitation { tries, .. }) = owed.get_mut(id).filter(|it| it.key == key) else {
            return false;
        };
        let cause = match (fault.as_deref(), tries.next(full.rotation, now)) {
            (Some(fault), _) => fault,
            (None, Step::Wait) => return false,
            (None, Step::Ask) => {
                return pace.take_turn(per_minute, now).then(|| tries.note_asked(now)).is_some();
            }
            (None, Step::AgentTooOld) => {
                "its agent is too old to be asked; upgrade it, or run there: saltward-agent rotate"
            }
            (None, Step::AgentDoesNothing) => "its agent was asked, and has made none; read its log",
        };
        tries.has_failed = true;
        failures.insert((id.clone(), key), cause.to_owned());
        false
    }

    /// Whether [`Self::is_turn_of`] would ask, or find a failure, if that heartbeat came over HTTPS.
    pub fn has_news_for(&self, leased: &Leased, per_minute: NonZeroU32, now: ListenTime) -> bool {
        let state = lock(&self.0);
        let invitation = state.owed.get(&leased.id).filter(|it| it.key == leased.key);
        invitation.is_some_and(|it| match { it.tries }.next(Some(Rotation::Ready), now) {
            Step::Wait => false,
            Step::Ask => { state.pace }.take_turn(per_minute, now),
            Step::AgentTooOld | Step::AgentDoesNothing => true,
        })
    }

    pub fn take_failures(&self) -> Vec<((MinionId, KeyId), String)> {
        lock(&self.0).failures.drain().collect()
    }
}
