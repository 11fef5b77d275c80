//! Who is asking, and how the log names them.

use std::net::IpAddr;
use std::sync::Arc;

use saltward_base::text;

use crate::api::{Login, Reason};
use crate::guardian::Guardian;
use crate::model::{Access, OperatorName, SALTWARD};

/// In characters, for a name that the server did not choose.
const LONGEST_NAME: usize = 64;

#[derive(Clone, Debug)]
pub struct Caller {
    pub name: Arc<str>,
    /// In plain words, so that `log --actor` finds the name, the address and the credential.
    pub actor: Arc<str>,
    pub access: Access,
}

impl Caller {
    pub fn saltward() -> Self {
        Self { name: SALTWARD.into(), actor: SALTWARD.into(), access: Access::MASTER }
    }

    /// `user` is who the kernel says has opened the socket.
    pub fn on_master(user: &str, Login { sudo_user, salt_user }: Login) -> Self {
        let tidy = |name: &str| text::excerpt(name.trim(), LONGEST_NAME);
        let name = match (salt_user, sudo_user.filter(|login| login != user)) {
            (Some(caller), _) => format!("{} through Salt", tidy(&caller)),
            (None, Some(login)) => format!("{} as {user}", tidy(&login)),
            (None, None) => user.to_owned(),
        };
        Self { actor: format!("operator {name}").into(), name: name.into(), access: Access::MASTER }
    }

    pub fn with_credential(name: &OperatorName, access: Access, address: Option<IpAddr>) -> Self {
        Self::remote(name.to_string().into(), access, "", address)
    }

    /// The same person, in a browser at `address`. Nothing that stays on the master can be done from there.
    pub fn on_page(self, address: Option<IpAddr>) -> Self {
        Self::remote(self.name, Access { is_on_master: false, ..self.access }, " on the page", address)
    }

    pub fn acting<'a>(&self, guardian: &'a mut Guardian, reason: Option<&Reason>) -> &'a mut Guardian {
        guardian
            .on_behalf_of(&self.actor)
            .within(self.access.clone())
            .because(reason.map(ToString::to_string))
    }

    fn remote(name: Arc<str>, access: Access, place: &str, address: Option<IpAddr>) -> Self {
        let address = address.map(|address| format!(" at {address}")).unwrap_or_default();
        let credential =
            access.credential.as_ref().map(|id| format!(" with credential {id}")).unwrap_or_default();
        Self { actor: format!("operator {name}{place}{address}{credential}").into(), name, access }
    }
}
