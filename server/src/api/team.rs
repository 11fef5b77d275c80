//! Who is asking, and their way to the page.

use jiff::Timestamp;
use saltward_base::schema::Time;
use saltward_proto::{IdGlob, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Role;

/// On the socket, it holds a [`Login`] as a query string.
pub const LOGIN_HEADER: &str = "saltward-login";

/// Who is behind a command that runs as root or as the server's user, by that command's own word.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Login {
    pub sudo_user: Option<String>,
    /// Who called Salt's runner.
    pub salt_user: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WhoAmI {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: String,
    pub role: Role,
    /// Null for the whole fleet.
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    /// Null on the master.
    pub token_id: Option<String>,
    #[schemars(with = "Option<Time>")]
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GetSignInLink {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SignInLink {
    pub url: Secret,
    #[schemars(with = "Time")]
    pub expires: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GetOpenApi {}
