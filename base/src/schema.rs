//! Describing, for the OpenAPI document, the types that are text in JSON.

pub use schemars;

/// Says that each type is a string, with that description.
#[macro_export]
macro_rules! text_schema {
    ($($name:ident: $description:literal),+ $(,)?) => {$(
        impl $crate::schema::schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut $crate::schema::schemars::SchemaGenerator) -> $crate::schema::schemars::Schema {
                $crate::schema::schemars::json_schema!({ "type": "string", "description": $description })
            }
        }
    )+};
}

/// Stands for a timestamp.
pub struct Time;

text_schema!(Time: "A time in RFC 3339, in UTC");
