//! Who still relies on an old TLS key.

use saltward_base::Result;
use saltward_proto::KeyId;

use super::Guardian;
use crate::api::TlsKeyUsers;
use crate::model::TokenState;
use crate::policy::tokens;

impl Guardian {
    /// Who would be stranded if every TLS key but `newest` were dropped.
    pub fn reliance_on_old_keys(&mut self, newest: KeyId) -> Result<TlsKeyUsers> {
        self.save_liveness()?;
        let lacking = self.masters.iter().filter(|master| !master.presence.pins.contains(&newest));
        let (at, seq) = self.masters.iter().map(|master| master.gained_key).max().unwrap_or_default();
        // An agent learns the pins from any answer, so one that has been heard since knows the newest.
        let members = self.roster.members();
        let mut unheard: Vec<_> = members
            .iter()
            .filter(|(_, member)| member.record.managed && member.record.life.beat_at <= Some(at))
            .map(|(id, _)| id.clone())
            .collect();
        drop(members);
        let departed = self.registry.departed_since(jiff::Timestamp::MIN)?.into_iter();
        let may_return =
            departed.filter(|old| old.managed && old.end.is_some_and(|end| end.how.is_for_silence()));
        unheard.extend(may_return.filter(|old| old.life.beat_at <= Some(at)).map(|old| old.minion));
        unheard.sort();
        let earlier = self.registry.tokens()?.into_iter().filter(|token| token.made <= seq);
        Ok(TlsKeyUsers {
            masters: lacking.map(|master| master.name.clone()).collect(),
            agents: unheard,
            tokens: earlier
                .filter(|token| tokens::state(token, self.now) == TokenState::Valid)
                .map(|token| token.id)
                .collect(),
        })
    }
}
