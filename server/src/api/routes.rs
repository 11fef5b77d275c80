//! The route table. The server's router, the check of roles and the OpenAPI document are all made from it.

use std::collections::BTreeSet;

use saltward_consul::Accessor;
use saltward_proto::inventory::Reported;
use saltward_proto::messages::Request;

use super::changes::Changes;
use super::instruction::Instruction;
use super::master_key::*;
use super::proofs::*;
use super::requests::*;
use super::rotations::*;
use super::team::*;
use super::tokens::*;
use super::views::*;
use crate::model::Entry;
use crate::model::Need::{self, Master, Role, WholeFleet};
use crate::model::Role::{Admin, Approver, Viewer};

/// Only on the socket. It answers with the bytes of a backup.
pub const BACKUP_PATH: &str = "/v1/admin/backup";

pub trait Operation: Request {
    const NEED: Need;
    const SUMMARY: &'static str;
}

/// Hands the table to another macro.
macro_rules! with_routes {
    ($each:ident) => {
        $each! {
            "whoami": WhoAmI => Identity, Role(Viewer), "Say who is asking, and what they may do";
            "web": GetSignInLink => SignInLink, Role(Viewer), "Make a link that signs its caller in to the page, once";
            "openapi": GetOpenApi => serde_json::Value, Role(Viewer), "This document";
            "status": GetStatus => Status, Role(Viewer), "Sum up, with what needs an operator";
            "list": List => Vec<KeyRow>, Role(Viewer), "List keys, holds and bans";
            "show": Show => Explanation, Role(Viewer), "Explain one id";
            "log": ReadLog => Vec<Entry>, Role(Viewer), "Read a page of the log; an empty one is its end";
            "history": ReadHistory => Option<String>, Role(Viewer), "Read Salt's cache afresh; says why if it has no history";
            "progress": GetProgress => Option<String>, Role(Viewer), "Say what long work is doing";
            "pools/list": ListPools => Vec<PoolRow>, Role(Viewer), "List pools";
            "ssh/list": ListSshMembers => Vec<SshMember>, Role(Viewer), "List published SSH keys";
            "tokens/list": ListTokens => Vec<TokenRow>, Role(Viewer), "List tokens, without their secrets";
            "tpms/list": ListTpms => Vec<TpmRow>, Role(Viewer), "List the TPMs that are bound to ids";
            "inventories/list": ListInventories => Vec<InventoryRow>, Role(Viewer), "List inventories";
            "masters/list": ListMasters => Vec<MasterRow>, WholeFleet(Viewer), "List the masters";
            "masters/key": ShowMasterKey => MasterKey, Role(Viewer), "Show the master's key, and the minions that do not follow a change of it";

            "approve": Instruction<Approve> => Changes, Role(Approver), "Accept a held, pending or denied key";
            "decline": Instruction<Decline> => Changes, Role(Approver), "Refuse such a key from now on";

            "admit": Instruction<Admit> => Changes, Role(Admin), "Accept the key of a machine that runs no agent";
            "retire": Instruction<Retire> => Changes, Role(Admin), "Remove keys for good, and archive them";
            "ban": Instruction<Ban> => Changes, Role(Admin), "Remove and refuse an id or a key";
            "unban": Instruction<Unban> => Changes, Role(Admin), "Lift an id's bans and declines";
            "restore": Instruction<Restore> => Changes, Role(Admin), "Put archived keys back";
            "prune": Instruction<Prune> => Changes, Role(Admin), "Retire keys that have long been unseen and fail a ping";
            "protect": Instruction<Protect> => Changes, Role(Admin), "Keep ids from losing their keys to silence";
            "unprotect": Instruction<Unprotect> => Changes, Role(Admin), "Lift that protection";
            "pools/set": Instruction<SetPool> => Changes, Role(Admin), "Move ids into a pool";
            "rotate": Instruction<RotateKeys> => Changes, Role(Admin), "Ask agents for new keys";
            "rotate/progress": FollowRotation => RotationProgress, Role(Admin), "Follow a rotation, and close it once it has ended";
            "tokens/create": CreateToken => NewToken, Role(Admin), "Make a token that is no wider than the caller's own";
            "tokens/revoke": RevokeToken => TokenRow, Role(Admin), "End a token, and those that it made";
            "tokens/extend": ExtendToken => TokenRow, Role(Admin), "Make a token last for a time from now";
            "tpms/register": Instruction<RegisterTpm> => Changes, Role(Admin), "Bind a TPM to an id";
            "tpms/forget": Instruction<ForgetTpm> => Changes, Role(Admin), "End an id's binding to a TPM";
            "inventories/report": ReportInventory => Reported, Role(Admin), "Say which machines are running, stopped or gone";
            "inventories/forget": Instruction<ForgetInventory> => Changes, Role(Admin), "Forget an inventory, and all that it has said";

            "pause": Instruction<Pause> => Changes, WholeFleet(Admin), "Stop automatic retirement, replacement and repair";
            "resume": Instruction<Resume> => Changes, WholeFleet(Admin), "Lift a pause or a brake";
            "masters/forget": Instruction<ForgetMaster> => Changes, WholeFleet(Admin), "Stop waiting for a master";

            "identity": GetIdentity => IdentityState, Master, "Say who still needs an old TLS key";
            "consul/claimed": ListClaimedTokens => BTreeSet<Accessor>, Master, "List the Consul tokens that no sweep may touch";
        }
    };
}
pub(crate) use with_routes;

macro_rules! declare {
    ($($name:literal: $request:ty => $reply:ty, $need:expr, $summary:literal;)+) => {$(
        impl Request for $request {
            const PATH: &'static str = concat!("/v1/operator/", $name);
            type Reply = $reply;
        }

        impl Operation for $request {
            const NEED: Need = $need;
            const SUMMARY: &'static str = $summary;
        }
    )+};
}

with_routes!(declare);
