//! The OpenAPI document, made from the route table and the types.

use saltward_base::text;
use saltward_proto::messages::ErrorReply;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::instruction::Instruction;
use super::master_key::*;
use super::proofs::*;
use super::requests::*;
use super::rotations::*;
use super::routes::{Operation, with_routes};
use super::team::*;
use super::tokens::*;
use super::views::*;
use crate::model::Need;

const DESCRIPTION: &str = "What an operator credential can ask of a saltward server. Later versions may add routes, \
    fields and values. x-role is the least role for a route, and x-whole-fleet says that the credential must have no \
    glob. Routes whose x-role is master answer only on the master's own socket, and may change.";

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), Map::new());
    macro_rules! describe {
        ($($name:literal: $request:ty => $reply:ty, $need:expr, $summary:literal;)+) => {
            $(add::<$request>($name, &mut paths, &mut schemas);)+
        };
    }
    with_routes!(describe);
    json!({
        "openapi": "3.1.0",
        "info": { "title": "saltward", "version": env!("CARGO_PKG_VERSION"), "description": DESCRIPTION },
        "servers": [{ "url": "https://{host}:4507", "variables": { "host": { "default": "salt" } } }],
        "security": [{ "credential": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "credential": { "type": "http", "scheme": "bearer", "description": "The whole credential, sw1.…" },
            },
            "schemas": schemas.take_definitions(true),
        },
    })
}

fn add<R>(name: &str, paths: &mut Map<String, Value>, schemas: &mut SchemaGenerator)
where
    R: Operation<Reply: JsonSchema> + JsonSchema,
{
    let content = |schema: Schema| json!({ "application/json": { "schema": schema } });
    let role = match R::NEED {
        Need::Role(role) | Need::WholeFleet(role) => text::name_of(&role),
        Need::Master => "master".into(),
    };
    let operation = json!({
        "operationId": name.replace('/', "_"),
        "summary": R::SUMMARY,
        "x-role": role,
        "x-whole-fleet": !matches!(R::NEED, Need::Role(_)),
        "requestBody": { "required": true, "content": content(schemas.subschema_for::<R>()) },
        "responses": {
            "200": { "description": "The reply", "content": content(schemas.subschema_for::<R::Reply>()) },
            "default": { "description": "A failure", "content": content(schemas.subschema_for::<ErrorReply>()) },
        },
    });
    paths.insert(R::PATH.into(), json!({ "post": operation }));
}
