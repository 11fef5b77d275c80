//! A connection that the running agent keeps for as long as its key and its servers stay the same.

use std::sync::Arc;

use saltward_base::Result;
use saltward_proto::{Contact, MinionId};

use crate::client::Client;
use crate::state::{SavedKey, State};

pub struct Session {
    pub id: MinionId,
    pub contact: Contact,
    pub client: Client,
    key: SavedKey,
}

impl Session {
    pub fn matches(&self, state: &State) -> bool {
        state.enrolment() == Some((&self.id, &self.key, &self.contact))
    }

    /// Makes `session` match `state`. It is `None` if the machine is not enrolled.
    pub fn renew(session: &mut Option<Arc<Self>>, state: &State) -> Result<()> {
        if !session.as_ref().is_some_and(|session| session.matches(state)) {
            *session = None;
            if let Some((id, key, contact)) = state.enrolment() {
                let client = Client::new(contact, Some(&key.load()?))?;
                *session = Some(Arc::new(Self {
                    id: id.clone(),
                    contact: contact.clone(),
                    client,
                    key: key.clone(),
                }));
            }
        }
        Ok(())
    }
}
