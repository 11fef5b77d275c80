//! One connection to PostgreSQL, and the locks that last as long as it does.

use std::collections::HashMap;
use std::error::Error;

use futures_util::future::try_join_all;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, RowStream, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::registry::migrations::SCHEMA;
use crate::registry::value::{Row, Value};

/// A server that is cut off or frozen loses its locks within seconds, so that the others can go on.
/// The last setting exists from PostgreSQL 14.
const SETTINGS: &str = "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3; \
    SET tcp_user_timeout = 10000; SET idle_in_transaction_session_timeout = 10000; SET lock_timeout = 12000; \
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = error; \
    SELECT set_config(name, '15000', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

/// An earlier connection of this same process may linger, with its locks.
const END_EARLIER: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()";

type Result<T> = std::result::Result<T, tokio_postgres::Error>;

pub struct Session {
    pub client: Client,
    statements: HashMap<String, Statement>,
    pub leads: bool,
}

impl Session {
    pub async fn connect(config: &Config, tls: MakeRustlsConnect) -> Result<Self> {
        let (client, connection) = config.connect(tls).await?;
        tokio::spawn(connection);
        client.batch_execute(&format!("SET saltward.schema = {SCHEMA}; {SETTINGS}; {END_EARLIER}")).await?;
        Ok(Self { client, statements: HashMap::new(), leads: false })
    }

    /// Takes a lock for the rest of this connection, if it is free.
    pub async fn try_lock(&self, lock: u64) -> Result<bool> {
        self.client.query_one(&format!("SELECT pg_try_advisory_lock({lock})"), &[]).await?.try_get(0)
    }

    /// All rows are sent without waiting for the answer to any.
    pub async fn execute(&mut self, sql: &str, rows: &[Vec<Value>]) -> Result<u64> {
        let statement = self.prepared(sql).await?;
        let changed = try_join_all(rows.iter().map(|row| self.client.execute_raw(&statement, row))).await?;
        Ok(changed.into_iter().sum())
    }

    pub async fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<RowStream> {
        let statement = self.prepared(sql).await?;
        self.client.query_raw(&statement, parameters).await
    }

    async fn prepared(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(&sql.replace('?', "$")).await?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

pub fn read(row: &tokio_postgres::Row) -> Row {
    let value = |column: usize| match *row.columns()[column].type_() {
        Type::INT8 => row.try_get(column).map(Value::Integer),
        _ => row.try_get(column).map(Value::Text),
    };
    (0..row.len()).map(|column| value(column).unwrap_or_default()).collect::<Vec<_>>().into_iter()
}

impl ToSql for Value {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            // PostgreSQL has no NUL in text.
            Self::Text(text) => text.replace('\0', "\u{fffd}").to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
