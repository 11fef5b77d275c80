//! Who still relies on an old TLS key.

use saltward_base::Result;
use saltward_proto::KeyId;

use crate::api::TlsKeyUsers;
use crate::model::{Reach, TokenState};
use crate::policy::tokens;
use crate::registry::Context;

/// Who would be locked out if every TLS key but `newest` were dropped.
pub fn without(cx: &Context, newest: KeyId) -> Result<TlsKeyUsers> {
    let lacking = cx.masters().iter().filter(|master| !master.presence.pins.contains(&newest));
    let (at, seq) = cx.masters().iter().map(|master| master.gained_key).max().unwrap_or_default();
    let mut departed = cx.departed_since(jiff::Timestamp::MIN)?;
    // An agent learns the pins from any answer, so one that has been heard since knows the newest.
    departed.retain(|old| old.managed && old.life.beat_at <= Some(at));
    let may_return = departed.into_iter().filter(|old| old.end.is_some_and(|end| end.how.is_for_silence()));
    let earlier = cx.tokens()?.into_iter().filter(|token| token.made <= seq);
    let tokens =
        earlier.filter(|it| tokens::state(it, cx.now) == TokenState::Valid).map(|it| it.id).collect();
    let mut agents: Vec<_> = may_return.map(|old| old.minion).collect();
    cx.roster.each(&Reach::default(), |id, member| {
        if member.record.managed && member.record.life.beat_at <= Some(at) {
            agents.push(id.clone());
        }
    });
    agents.sort();
    Ok(TlsKeyUsers { masters: lacking.map(|master| master.name.clone()).collect(), agents, tokens })
}
