//! How the model's types are stored: each as an integer or a text.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use saltward_base::{Kind, Result, text};
use saltward_consul::Accessor;
use saltward_proto::{IdGlob, KeyId, MinionId, PoolName, TokenKind};
use saltward_salt::{Fingerprint, Folder, KeyText};

use crate::model::{Ending, Event, ListenTime, Urgency, millis};

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Integer(i64),
    Text(String),
}

pub trait ToValue {
    fn to_value(&self) -> Value;
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

/// One row of a result, read from left to right.
pub struct Row(pub std::vec::IntoIter<Value>);

impl Row {
    pub fn take<T: FromValue>(&mut self) -> Result<T> {
        self.0.next().and_then(T::from_value).ok_or_else(|| {
            let name =
                std::any::type_name::<T>().rsplit("::").next().unwrap_or_default().trim_end_matches('>');
            Kind::Failed
                .because(
                    "registry-damaged",
                    format_args!("the registry holds something that is not a valid {name}"),
                )
                .next("Stop the server and restore the registry from a backup.")
        })
    }

    /// Two columns: a key's identity and its text.
    pub fn take_key(&mut self) -> Result<KeyText> {
        Ok(KeyText::stored(self.take()?, &self.take::<String>()?))
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

/// Stored as its JSON.
pub struct Json<T>(pub T);

impl<T: serde::Serialize> ToValue for Json<T> {
    fn to_value(&self) -> Value {
        serde_json::to_string(&self.0).map_or(Value::Null, Value::Text)
    }
}

impl<T: serde::de::DeserializeOwned> FromValue for Json<T> {
    fn from_value(value: Value) -> Option<Self> {
        serde_json::from_str(&String::from_value(value)?).ok().map(Self)
    }
}

impl ToValue for &str {
    fn to_value(&self) -> Value {
        Value::Text((*self).to_owned())
    }
}

macro_rules! stored_as {
    ($variant:ident, $($type:ty),+: $write:expr, $read:expr) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value {
                let write: fn(&Self) -> _ = $write;
                Value::$variant(write(self))
            }
        }

        impl FromValue for $type {
            fn from_value(value: Value) -> Option<Self> {
                let Value::$variant(stored) = value else { return None };
                Some(stored).and_then($read)
            }
        }
    )+};
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

stored_as!(Text, String: Clone::clone, Some);
stored_as!(Text, MinionId: |id| id.as_str().to_owned(), |text| text.parse().ok());
stored_as!(Text, KeyId, PoolName, IdGlob, IpAddr, Accessor: ToString::to_string, |text| text.parse().ok());
stored_as!(Text, Fingerprint: ToString::to_string, |text| Some(text.into()));
stored_as!(Text, Ending, Event, Folder, TokenKind: text::name_of, |name| text::named(&name).ok());
stored_as!(Integer, u64: |&number| signed(number), |number| number.try_into().ok());
stored_as!(Integer, bool: |&flag| flag.into(), |number| Some(number != 0));
stored_as!(Integer, ListenTime: |watch| signed(watch.0), |number| number.try_into().ok().map(ListenTime));
stored_as!(Integer, Timestamp: |time| time.as_second(), |second| Timestamp::from_second(second).ok());
stored_as!(Integer, Duration: |&span| signed(millis(span)), |number| number.try_into().ok().map(Duration::from_millis));
stored_as!(Integer, Urgency: |&urgency| urgency as i64, |number| {
    [Urgency::Never, Urgency::Batched, Urgency::AtOnce].into_iter().find(|&urgency| urgency as i64 == number)
});
