//! The PostgreSQL engine, which several servers share.
//!
//! All coordination is by advisory locks. One is held by each transaction, so writers take turns as
//! they do in SQLite. One is held by the server that does the timed work. And each server holds the
//! lock that has its master's number, which shows the others that it is there.

mod session;

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use saltward_base::{Errands, Failure, Kind, Result, failpoint};
use session::Session;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::engine::{Engine, Sharing};
use super::migrations::SCHEMA;
use super::value::{FromValue, Row, Value};
use crate::settings::database::{CONNECT_TIMEOUT, Database, explain_tls, misconfigured};

const WRITER_LOCK: u64 = u64::from_be_bytes(*b"saltwar1");
const LEADER_LOCK: u64 = u64::from_be_bytes(*b"saltwar2");

/// How long any answer may take. It is longer than PostgreSQL is told to wait for a lock.
const PATIENCE: Duration = Duration::from_secs(15);

/// For this long after a connection has failed, everything fails at once instead of queueing up.
const REST: Duration = Duration::from_secs(1);

pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    /// `None` for a reader, which takes no lock.
    master: Option<u64>,
    session: RefCell<Option<Session>>,
    failed: RefCell<Option<(Instant, Failure)>>,
    transaction: Cell<Option<Access>>,
    /// The guardian is synchronous. This is `None` only while it is dropped.
    runtime: Option<Runtime>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Reading,
    Writing,
}

impl Postgres {
    pub fn open(database: &Database, master: Option<u64>) -> Result<Self> {
        let mut config = database.config();
        config.application_name(format!("saltward {}", saltward_proto::random_name::<8>()));
        let runtime = Builder::new_current_thread().enable_all().build();
        let engine = Self {
            config,
            tls: database.tls()?,
            master,
            session: RefCell::default(),
            failed: RefCell::default(),
            transaction: Cell::default(),
            runtime: Some(runtime.map_err(|error| Kind::Failed.because("internal", error))?),
        };
        // No agent is waiting yet, so a busy host can have its time.
        engine.session.replace(Some(engine.connect(PATIENCE)?));
        Ok(engine)
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let answer =
            self.runtime.as_ref().map(|runtime| runtime.block_on(async { timeout(PATIENCE, work).await }));
        match answer {
            Some(Ok(result)) => result.map_err(|error| explain(&error)),
            _ => Err(down("it does not answer")),
        }
    }

    fn connect(&self, within: Duration) -> Result<Session> {
        let attempt = self.wait(async {
            let connecting = Session::connect(&self.config, self.tls.clone());
            let Ok(session) = timeout(within, connecting).await else {
                return Ok(None);
            };
            let session = session?;
            let Some(master) = self.master else { return Ok(Some(Ok(session))) };
            // The connection of a server that was just killed takes a moment to go.
            for _ in 0..20 {
                if session.try_lock(master).await? {
                    return Ok(Some(Ok(session)));
                }
                sleep(Duration::from_millis(100)).await;
            }
            Ok(Some(Err(Kind::Unreachable
                .because("master-taken", "another server is connected to the database as this master")
                .next("If the state folder was copied from there, remove master-id from the copy."))))
        });
        attempt?.unwrap_or_else(|| Err(down("it does not answer")))
    }

    /// Connects again if need be, but never within a transaction, whose lock went with its connection.
    fn ask<T>(&self, work: impl AsyncFn(&mut Session) -> Result<T, tokio_postgres::Error>) -> Result<T> {
        let in_transaction = self.transaction.get().is_some();
        if let Some(mut session) = self.session.take() {
            let result = self.wait(work(&mut session));
            let was_closed = session.client.is_closed();
            if !result.as_ref().is_err_and(|failure| failure.code == DOWN) {
                self.session.replace(Some(session));
                return result;
            } else if in_transaction || !was_closed {
                return result;
            }
        }
        match self.failed.borrow().as_ref() {
            _ if in_transaction => return Err(down("the connection was lost")),
            Some((at, failure)) if at.elapsed() < REST => return Err(failure.clone()),
            _ => {}
        }
        let within = self.config.get_hosts().len() as u32 * CONNECT_TIMEOUT;
        // A password that is refused now may be put right, so agents are told to try again.
        let connected = self.connect(within).map_err(|failure| failure.of_kind(Kind::Unreachable));
        self.failed.replace(connected.as_ref().err().map(|failure| (Instant::now(), failure.clone())));
        let mut session = connected?;
        self.wait(work(&mut session)).inspect(|_| drop(self.session.replace(Some(session))))
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.ask(async |session| session.client.batch_execute(sql).await)
    }
}

impl Engine for Postgres {
    fn begin(&self) -> Result<()> {
        if self.master.is_none() {
            self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            self.transaction.set(Some(Access::Reading));
            return Ok(());
        }
        self.run("BEGIN")?;
        self.transaction.set(Some(Access::Reading));
        self.run(&format!("SELECT pg_advisory_xact_lock({WRITER_LOCK})")).inspect_err(|_| self.roll_back())
    }

    fn commit(&self) -> Result<()> {
        let has_written = self.transaction.get() == Some(Access::Writing);
        has_written.then(failpoint::pass);
        self.run(if has_written { "NOTIFY saltward; COMMIT" } else { "COMMIT" })?;
        has_written.then(failpoint::pass);
        self.transaction.set(None);
        Ok(())
    }

    fn roll_back(&self) {
        if self.run("ROLLBACK").is_err() {
            self.session.take();
        }
        self.transaction.set(None);
    }

    /// Text is compared and sorted byte by byte, as Salt and SQLite do. A comment that names PostgreSQL is run.
    fn batch(&self, sql: &str) -> Result<()> {
        self.run(&sql.replace(" TEXT", " TEXT COLLATE \"C\"").replace("-- PostgreSQL:", ""))
    }

    fn execute(&self, sql: &str, rows: &[Vec<Value>]) -> Result<usize> {
        let mut changed = 0;
        for rows in rows.chunks(1000) {
            changed += self.ask(async |session| session.execute(sql, rows).await)? as usize;
        }
        if changed > 0 {
            self.transaction.set(self.transaction.get().map(|_| Access::Writing));
        }
        Ok(changed)
    }

    fn query(&self, sql: &str, parameters: &[Value], each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let mut rows = std::pin::pin!(self.ask(async |session| session.query(sql, parameters).await)?);
        while let Some(row) = self.wait(rows.try_next()).inspect_err(|_| drop(self.session.take()))? {
            each(session::read(&row))?;
        }
        Ok(())
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }
}

impl Sharing for Postgres {
    fn connected(&self) -> Result<Vec<u64>> {
        let sql = "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted \
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let mut locks = Vec::new();
        // Another program's lock may have a negative number.
        self.query(sql, &[], &mut |mut row| u64::take(&mut row).map(|lock| locks.push(lock)).or(Ok(())))
            .map(|()| locks)
    }

    fn leads(&self) -> Result<bool> {
        self.ask(async |session| {
            // Asking even as the leader shows that the connection, and so the lock, is still there.
            if session.leads {
                session.client.batch_execute("SELECT").await?;
            } else {
                session.leads = session.try_lock(LEADER_LOCK).await?;
            }
            Ok(session.leads)
        })
    }

    fn shut_out_older_servers(&self, table: &str) -> Result<()> {
        self.run(&format!(
            "{} CREATE OR REPLACE TRIGGER refuse_older_servers BEFORE INSERT OR UPDATE OR DELETE ON {table} \
             EXECUTE FUNCTION refuse_older_servers({SCHEMA})",
            include_str!("fence.sql")
        ))
    }
}

impl Drop for Postgres {
    /// A plain drop would block, which is not allowed in the daemon's own runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Calls `wake` whenever a server commits a change, until the connection fails.
pub async fn listen_for_commits(database: &Database, wake: impl Fn()) -> Result<()> {
    static FILES: LazyLock<Errands> =
        LazyLock::new(|| Errands::new("the database's certificate file", PATIENCE));
    let own = database.clone();
    let tls = FILES.run(move || own.tls()).await?;
    let connected = timeout(PATIENCE, database.config().connect(tls)).await;
    let (client, mut connection) =
        connected.map_err(|_| down("it does not answer"))?.map_err(|error| explain(&error))?;
    let messages = futures_util::stream::poll_fn(|context| connection.poll_message(context));
    let relay = messages.try_for_each(|message| {
        matches!(message, AsyncMessage::Notification(_)).then(&wake);
        std::future::ready(Ok(()))
    });
    tokio::try_join!(client.batch_execute("LISTEN saltward"), relay)
        .map(drop)
        .map_err(|error| explain(&error))
}

/// The code of a failure that passes when the database is back.
pub const DOWN: &str = "database-down";

fn down(cause: &str) -> Failure {
    Kind::Unreachable
        .because(DOWN, format_args!("the registry's database cannot be used: {cause}"))
        .next("Try again when PostgreSQL is back. Until then no key is added or retired.")
}

fn explain(error: &tokio_postgres::Error) -> Failure {
    if let Some(failure) = explain_tls(error) {
        return failure;
    }
    let cause =
        error.as_db_error().map_or_else(|| Failure::root_cause(error), |error| error.message().to_owned());
    match error.code().map(|state| &state.code()[..2]) {
        Some("28") if cause.contains("certificate") => misconfigured(
            &cause,
            "Name a client certificate for this user in the URL, with sslcert=FILE and sslkey=FILE.",
        ),
        Some("28" | "3D" | "3F" | "42") => {
            misconfigured(&cause, "Check the URL's user, password and database, and that the user owns it.")
        }
        Some("22" | "23") => {
            Kind::Failed.because("registry", format_args!("the registry refuses a change: {cause}"))
        }
        None if error.to_string().contains("TLS") && !cause.contains("os error") => {
            misconfigured(format_args!("TLS failed: {cause}"), "PostgreSQL's log may say why.")
        }
        None if cause.contains("password") => {
            misconfigured(&cause, "Put the password in the URL, or in PGPASSWORD.")
        }
        _ => down(&cause),
    }
}
