//! What an operator's commands ask of the server over its Unix socket, and what they are told.
//! The replies are also what `--json` prints.

mod orders;
mod rotations;
mod tokens;
mod views;

use std::collections::BTreeSet;

pub use orders::*;
pub use rotations::*;
use saltward_consul::Accessor;
use saltward_proto::routes;
pub use tokens::*;
pub use views::*;

use crate::model::Entry;

/// Answers with the bytes of a backup.
pub const BACKUP_PATH: &str = "/v1/admin/backup";

routes! {
    "/v1/admin/tokens/create": CreateToken => NewToken;
    "/v1/admin/tokens/list": ListTokens => Vec<TokenRow>;
    "/v1/admin/tokens/revoke": RevokeToken => TokenRow;
    "/v1/admin/tokens/extend": ExtendToken => TokenRow;
    "/v1/admin/agents": ListAgents => Vec<String>;
    "/v1/admin/list": List => Vec<KeyRow>;
    "/v1/admin/show": Show => Explanation;
    "/v1/admin/pools": ListPools => Vec<PoolRow>;
    "/v1/admin/ssh": ListSshMembers => Vec<SshMember>;
    "/v1/admin/consul/claimed": ListClaimedTokens => BTreeSet<Accessor>;
    "/v1/admin/log": ReadLog => Vec<Entry>;
    "/v1/admin/status": GetStatus => Status;
    "/v1/admin/masters": ListMasters => Vec<MasterRow>;
    "/v1/admin/identity": GetIdentity => IdentityState;
    "/v1/admin/history": ReadHistory => Option<String>;
    "/v1/admin/order": Instruction<Order> => Changes;
    "/v1/admin/prune": Instruction<Prune> => Changes;
    "/v1/admin/rotation": FollowRotation => RotationProgress;
    "/v1/admin/progress": GetProgress => Option<String>;
}
