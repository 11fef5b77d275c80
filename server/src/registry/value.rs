//! How the model's types are stored: each as one column or several, which hold integers and texts.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use saltward_base::{Failure, Kind, Result, text};
use saltward_consul::Accessor;
use saltward_proto::inventory::InventoryName;
use saltward_proto::messages::Readiness;
use saltward_proto::{IdGlob, KeyId, MinionId, PoolName, TokenKind, ssh};
use saltward_salt::{Fingerprint, Folder, Grains, KeyText};

use crate::model::*;

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Integer(i64),
    Text(String),
}

pub trait ToValue {
    fn put(&self, row: &mut Vec<Value>);
}

pub trait FromValue: ToValue + Sized {
    fn take(row: &mut Row) -> Result<Self>;

    /// How many columns it takes.
    fn width() -> usize {
        1
    }
}

/// A struct whose columns have the same names in every statement.
pub trait Record: FromValue {
    fn columns() -> &'static str;
}

/// One row of a result, read from left to right.
pub type Row = std::vec::IntoIter<Value>;

pub fn values(parameters: &[&dyn ToValue]) -> Vec<Value> {
    let mut row = Vec::new();
    parameters.iter().for_each(|parameter| parameter.put(&mut row));
    row
}

fn damaged(name: &str) -> Failure {
    let cause = format!("the registry holds something that is not a valid {name}");
    Kind::Failed
        .because("registry-damaged", cause)
        .next("Stop the server and restore the registry from a backup.")
}

impl ToValue for &str {
    fn put(&self, row: &mut Vec<Value>) {
        row.push(Value::Text((*self).to_owned()));
    }
}

/// Implements both traits, from what a value of the type writes and how a row is read.
macro_rules! stored {
    (<$($generic:ident),*> $type:ty, $width:expr, $put:expr, $take:expr) => {
        impl<$($generic: FromValue),*> ToValue for $type {
            fn put(&self, row: &mut Vec<Value>) {
                ($put as fn(&Self, &mut Vec<Value>))(self, row)
            }
        }

        impl<$($generic: FromValue),*> FromValue for $type {
            fn take(row: &mut Row) -> Result<Self> {
                ($take as fn(&mut Row) -> Result<Self>)(row)
            }

            fn width() -> usize {
                $width
            }
        }
    };
}

macro_rules! stored_as {
    ($variant:ident, $($type:ty),+: $write:expr, $read:expr) => {$(
        stored!(<> $type, 1, |it, row| row.push(Value::$variant(($write as fn(&Self) -> _)(it))), |row| {
            let stored = if let Some(Value::$variant(stored)) = row.next() { Some(stored) } else { None };
            stored.and_then($read).ok_or_else(|| damaged(stringify!($type)))
        });
    )+};
}

/// Each field is in the column of its name, or else `in` the columns that are given.
macro_rules! record {
    ($type:ident: $($field:ident $(in $columns:expr)?),+) => {
        stored!(<> $type, 0 $(+ width_of(|it: &Self| &it.$field))+, |it, row| { $(it.$field.put(row);)+ }, |row| {
            Ok(Self { $($field: FromValue::take(row)?),+ })
        });

        impl Record for $type {
            fn columns() -> &'static str {
                once!([$([$($columns,)? stringify!($field)][0]),+].join(", "))
            }
        }
    };
}

fn width_of<R, T: FromValue>(_field: fn(&R) -> &T) -> usize {
    T::width()
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

stored_as!(Text, String: Clone::clone, Some);
stored_as!(Text, MinionId: |id| id.as_str().to_owned(), |text| text.parse().ok());
stored_as!(Text, KeyId, PoolName, IdGlob, IpAddr, Accessor, OperatorName, InventoryName: ToString::to_string, |text| text.parse().ok());
stored_as!(Text, Fingerprint: ToString::to_string, |text| Some(text.into()));
stored_as!(Text, Ending, Event, Folder, Readiness, Role, TokenKind, Way: text::name_of, |name| text::named(&name).ok());
stored_as!(Integer, u64: |&number| signed(number), |number| number.try_into().ok());
stored_as!(Integer, bool: |&flag| flag.into(), |number| Some(number != 0));
stored_as!(Integer, ListenTime: |time| signed(time.0), |number| number.try_into().ok().map(ListenTime));
stored_as!(Integer, Timestamp: |time| time.as_second(), |second| Timestamp::from_second(second).ok());
stored_as!(Integer, Duration: |&span| signed(millis(span)), |number| number.try_into().ok().map(Duration::from_millis));
stored_as!(Integer, Urgency: |&urgency| urgency as i64, |number| {
    [Urgency::Never, Urgency::Batched, Urgency::AtOnce].into_iter().find(|&urgency| urgency as i64 == number)
});
stored_as!(Text, Failure, Presence, PingRequest, PingOutcome, ssh::Keys, Arc<ssh::Member>, Arc<Grains>, Arc<Vec<Sighting>>,
    Vec<Beat>:
    |it| serde_json::to_string(it).unwrap_or_default(), |json| serde_json::from_str(&json).ok());

stored!(<T> Option<T>, T::width(), |it, row| match it {
    Some(it) => it.put(row),
    None => row.resize(row.len() + T::width(), Value::Null),
}, |row| match row.as_slice() {
    [Value::Null, ..] => Ok(row.nth(T::width() - 1).and(None)),
    _ => T::take(row).map(Some),
});
stored!(<A, B> (A, B), A::width() + B::width(), |(a, b), row| _ = (a.put(row), b.put(row)), |row| {
    Ok((A::take(row)?, B::take(row)?))
});
stored!(<> Arc<Attested>, 2, |it, row| Attested::put(it, row), |row| Attested::take(row).map(Arc::new));
stored!(<> Sightings, 1, |it, row| it.0.put(row), |row| FromValue::take(row).map(Sightings));
stored!(<> KeyText, 2, |key, row| row.extend(values(&[&key.id(), &key.as_str()])), |row| {
    Ok(KeyText::stored(KeyId::take(row)?, &String::take(row)?))
});
stored!(<> Rule, 2, |rule, row| row.extend(match rule {
    Rule::BanId => values(&[&"ban", &""]),
    Rule::BanKey(key) => values(&[&"ban", key]),
    Rule::Decline(key) => values(&[&"decline", key]),
    Rule::Protect => values(&[&"protect", &""]),
}), |row| Ok(match (String::take(row)?.as_str(), String::take(row)?.parse()) {
    ("protect", _) => Rule::Protect,
    ("decline", Ok(key)) => Rule::Decline(key),
    (_, Ok(key)) => Rule::BanKey(key),
    (_, Err(_)) => Rule::BanId,
}));

record!(AesRotations: owed in "rotations_owed", urgent in "rotations_urgent", done in "rotations_done",
    done_at in "rotated_at");
record!(Attested: rule in "join_rule", machine in "machine_id");
record!(End: how in "ending", seq in "ended", at in "ended_at");
record!(Entry: seq, time, id in "minion", event, fingerprint, actor, message, reason);
record!(Following: offered in "offered_change", answered in "answered_change", readiness in "readiness_at, readiness");
record!(Freshness: heard_at, believed_at);
record!(Hold: minion, key in "key_id, key_text", waiting, reason, source, token, first_asked, last_asked, asked_at,
    origin, shown in Shown::columns());
record!(Incarnation: id, minion, key in "key_id, key_text", pool, token, grant in "granted_by", managed, unexplained,
    began, since, life in Liveness::columns(), machine in MachineRecord::columns(), origin in Origin::columns(),
    end in End::columns());
record!(Inventory: name, serial, remit in Remit::columns(), scope, freshness in Freshness::columns(), reported, own_time,
    listed, fault);
record!(KeyRotation: minion, incarnation, command, asked_at, obstacle);
record!(Liveness: beat_at, interval in "beat_every", seen_at, last_seen, cloned_at, run in "run_at, run",
    other_run_at, sound_at, address, minion_check in "minion_checked_at, minion_answered",
    shutdown in "shutdown_at, shutdown_run", following in Following::columns());
record!(MachineRecord: accepted_at, was_found, traced_at, grains_written, grains);
record!(Master: number, name, store, cluster, listening_since, gained_key in "gained_key_at, gained_key", presence,
    server_schema);
record!(MasterKeyChange: seq, noticed_at, former in "key_id, key_text");
record!(MasterKeyRecord: master, key in "key_id, key_text", since);
record!(Now: wall in "expires_at", listened in "expires_watch");
record!(Operator: name in "operator", role);
record!(Origin: way, proof in Attested::columns(), sightings);
record!(OwedToken: accessor, auth_method, minion in "incarnations.minion", since in "owed_since");
record!(Proven: attested in Attested::columns(), pool in "join_pool");
record!(Publication: keys, source, source_is_own);
record!(Remit: glob in "pattern", pool);
record!(SeenFile: minion, folder, key in "key_id, key_text", written_at, seen_at, last_seen);
record!(Share: id in "minion", key in "key_id", pool, stamp, member);
record!(Shown: proof in Proven::columns(), tpm);
record!(StaleCache: minion, owed, failure);
record!(TokenRecord: id, kind, minion, glob in "pattern", pool, parent, made, expires in Now::columns(),
    uses, max_uses, revoked, operator in Operator::columns(), made_by);
record!(TpmBinding: minion, tpm, pool, bound_at, bound, token);
record!(Work: set_accepted, clear_pending, clear_denied, forget_cache, rotation, rejected, ban_file, attempted);
