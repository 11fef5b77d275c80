//! Secrets that stand for an operator for a time: sign-in links, and sessions. A restart forgets them.

use std::collections::VecDeque;
use std::sync::Mutex;

use saltward_base::lock;
use saltward_proto::Secret;

use super::caller::Caller;
use crate::model::Now;

/// Past this many, an operator's own oldest makes room, so that nobody can push out another's.
const MOST_OF_ONE: usize = 50;

pub struct Passes<T>(Mutex<VecDeque<Pass<T>>>);

struct Pass<T> {
    hash: String,
    caller: Caller,
    expires: Now,
    value: T,
}

impl<T> Default for Passes<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Passes<T> {
    pub fn issue(&self, caller: Caller, value: T, expires: Now, now: Now) -> Secret {
        let (secret, mut passes) = (Secret::random(), lock(&self.0));
        let mut own = 0;
        passes.retain(|pass| {
            let is_own = pass.caller.access.credential == caller.access.credential;
            own += usize::from(is_own);
            !now.has_reached(pass.expires) && (!is_own || own < MOST_OF_ONE)
        });
        passes.push_front(Pass { hash: secret.hash(), caller, expires, value });
        secret
    }

    pub fn get(&self, secret: &Secret, now: Now) -> Option<(Caller, T)> {
        let (hash, passes) = (secret.hash(), lock(&self.0));
        let pass = passes.iter().find(|pass| pass.hash == hash && !now.has_reached(pass.expires))?;
        Some((pass.caller.clone(), pass.value.clone()))
    }

    /// Ends it, and returns whose it was if it was still good.
    pub fn take(&self, secret: &Secret, now: Now) -> Option<Caller> {
        let (hash, mut passes) = (secret.hash(), lock(&self.0));
        let place = passes.iter().position(|pass| pass.hash == hash)?;
        passes.remove(place).filter(|pass| !now.has_reached(pass.expires)).map(|pass| pass.caller)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_pass_ends_when_it_expires_or_is_taken_or_is_its_owners_oldest_of_too_many() {
        let (passes, now) = (Passes::default(), Now::default());
        let end = now.after(Duration::from_secs(1));
        let issue = |credential: &str| {
            let mut caller = Caller::saltward();
            caller.access.credential = Some(credential.into());
            passes.issue(caller, (), end, now)
        };
        let (other, own) = (issue("other"), Vec::from_iter((0..MOST_OF_ONE).map(|_| issue("own"))));
        assert!(own.iter().all(|it| passes.get(it, now).is_some()));
        issue("own");
        assert_eq!([&other, &own[0], &own[1]].map(|it| passes.get(it, now).is_some()), [true, false, true]);
        assert!(passes.get(&other, end).is_none() && passes.take(&other, end).is_none());
        assert_eq!([0, 1].map(|_| passes.take(&own[1], now).is_some()), [true, false]);
    }
}
