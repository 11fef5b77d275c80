//! Requests about TPMs and inventories, and their replies.

use jiff::Timestamp;
use saltward_base::Result;
use saltward_base::schema::Time;
use saltward_proto::inventory::{self, InventoryName, Tally};
use saltward_proto::{IdGlob, KeyId, MinionId, PoolName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::orders::Order;
use super::requests::IntoOrder;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RegisterTpm {
    pub id: MinionId,
    /// What `saltward-agent tpm-id` prints.
    pub tpm: KeyId,
    /// By default, the pool that the id was last in.
    pub pool: Option<PoolName>,
}

impl IntoOrder for RegisterTpm {
    fn into_order(self) -> Result<Order> {
        self.id.check_new()?;
        Ok(Order::RegisterTpm { id: self.id, tpm: self.tpm, pool: self.pool })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForgetTpm {
    pub id: MinionId,
}

impl IntoOrder for ForgetTpm {
    fn into_order(self) -> Result<Order> {
        Ok(Order::ForgetTpm(self.id))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListTpms {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TpmRow {
    pub id: MinionId,
    pub tpm: KeyId,
    /// For its next key. Null keeps the id's own.
    pub pool: Option<PoolName>,
    #[schemars(with = "Time")]
    pub bound_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ReportInventory(pub inventory::Report);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForgetInventory {
    pub name: InventoryName,
}

impl IntoOrder for ForgetInventory {
    fn into_order(self) -> Result<Order> {
        Ok(Order::ForgetInventory(self.name))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListInventories {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct InventoryRow {
    pub name: InventoryName,
    pub scope: Option<String>,
    /// These two limit the keys that it speaks of.
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    pub pool: Option<PoolName>,
    /// Of its last good report.
    #[schemars(with = "Option<Time>")]
    pub reported: Option<Timestamp>,
    pub stale: bool,
    /// Why its last report proves nothing.
    pub fault: Option<String>,
    #[serde(flatten)]
    pub keys: Tally,
}
