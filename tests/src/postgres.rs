//! A PostgreSQL server of the test's own, which takes only TLS and a password.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use crate::master::become_user;
use crate::{Output, Process, Sandbox, files, free_port, is_root, run, skip, wait_for, wait_until, words};

pub const PASSWORD: &str = "pg-s3cret";

const CERTIFICATES: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
for name in ca other-ca; do openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.pem; done
openssl req -x509 $key -subj /CN=db -CA ca.pem -CAkey ca.key -keyout db.key -out db.pem \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

pub struct Postgres {
    daemon: Option<Process>,
    pub port: u16,
    /// It holds `ca.pem`, and `other-ca.pem`, which signed nothing.
    pub dir: PathBuf,
    bin: PathBuf,
    user: User,
    sandbox: Sandbox,
}

impl Postgres {
    /// `None`, with the test skipped, where Debian's PostgreSQL is not installed.
    #[track_caller]
    pub fn start(sandbox: &Sandbox) -> Option<Self> {
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let Some(bin) = versions
            .map(|version| version.path().join("bin"))
            .filter(|bin| bin.join("initdb").exists())
            .max()
        else {
            skip("PostgreSQL is not installed in /usr/lib/postgresql");
            return None;
        };
        // It refuses to run as root.
        let user =
            if is_root() { User::from_name("nobody") } else { User::from_uid(geteuid()) }.unwrap().unwrap();
        let (dir, port) = (sandbox.new_dir("postgres"), free_port());
        std::os::unix::fs::chown(&dir, Some(user.uid.into()), None).unwrap();
        let mut postgres = Self { daemon: None, port, dir, bin, user, sandbox: sandbox.clone() };

        postgres.shell(CERTIFICATES);
        run(&mut postgres.tool("initdb", "--no-sync --username admin --encoding UTF8 data")).succeeds();
        let settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{}'\nssl = on\n\
             ssl_cert_file = '../db.pem'\nssl_key_file = '../db.key'\nshared_buffers = 16MB\nfsync = off\n",
            postgres.dir.display()
        );
        files::append(&postgres.dir.join("data/postgresql.conf"), &settings);
        let rules = "local all admin trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
        std::fs::write(postgres.dir.join("data/pg_hba.conf"), rules).unwrap();
        postgres.restart();
        postgres.sql("postgres", &format!("CREATE ROLE saltward LOGIN PASSWORD '{PASSWORD}'"));
        postgres.create("saltward");
        Some(postgres)
    }

    /// Makes another empty database, and returns its URL.
    pub fn create(&self, name: &str) -> String {
        self.sql("postgres", &format!("CREATE DATABASE {name} OWNER saltward"));
        self.url().replace("/saltward?", &format!("/{name}?"))
    }

    pub fn pid(&self) -> u32 {
        self.daemon.as_ref().expect("a running database").pid()
    }

    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    pub fn url_through(&self, port: u16) -> String {
        format!(
            "postgres://saltward:{PASSWORD}@127.0.0.1:{port}/saltward?sslrootcert={}/ca.pem",
            self.dir.display()
        )
    }

    #[track_caller]
    pub fn sql(&self, database: &str, sql: &str) -> String {
        run(&mut self.psql(database, sql)).succeeds().stdout.trim().to_owned()
    }

    pub fn allows(&self, database: &str, sql: &str) -> bool {
        run(&mut self.psql(database, sql)).code == Some(0)
    }

    /// Runs `script` in [`Postgres::dir`], as its owner.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Output {
        run(self.command(Path::new("sh"), "-ec").arg(script)).succeeds()
    }

    /// Adds to postgresql.conf, and waits until that is in force.
    pub fn reconfigure(&self, settings: &str) {
        files::append(&self.dir.join("data/postgresql.conf"), &format!("{settings}\n"));
        let loaded = || self.sql("postgres", "SELECT pg_conf_load_time()");
        let before = loaded();
        self.sql("postgres", "SELECT pg_reload_conf()");
        wait_until("PostgreSQL to reload", || loaded() != before);
    }

    pub fn lets_psql_in(&self, url: &str) -> bool {
        let mut psql = self.tool("psql", "-Xw -c SELECT");
        run(psql.arg(url).env("HOME", &self.dir).env("PGPASSWORD", PASSWORD)).code == Some(0)
    }

    /// Every process ends at once, with no checkpoint, so the next start has to recover.
    pub fn crash(&mut self) {
        if let Some(daemon) = self.daemon.take() {
            daemon.signal(Signal::SIGQUIT);
            daemon.finish();
        }
    }

    pub fn restart(&mut self) {
        self.crash();
        let log = self.sandbox.log(&self.dir, "postgres");
        let mut daemon = Process::daemon(&mut self.tool("postgres", "-D data"), &log);
        wait_for("PostgreSQL to answer", || {
            assert!(daemon.is_running(), "postgres exited:\n{}", files::read(&log));
            run(&mut self.psql("postgres", "SELECT")).code.filter(|&code| code == 0)
        });
        self.daemon = Some(daemon);
    }

    fn psql(&self, database: &str, sql: &str) -> Command {
        let mut command = self.tool("psql", &format!("-XAt -U admin -p {} -d {database}", self.port));
        command.arg("-h").arg(&self.dir).args(["-c", sql]);
        command
    }

    fn tool(&self, name: &str, line: &str) -> Command {
        self.command(&self.bin.join(name), line)
    }

    fn command(&self, program: &Path, line: &str) -> Command {
        let mut command = self.sandbox.command(program);
        become_user(&mut command, &self.user);
        command.current_dir(&self.dir).args(words(line));
        command
    }
}

impl Drop for Postgres {
    /// Killed outright, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.crash();
    }
}
