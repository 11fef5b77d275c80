//! Two masters with one key pair, as Salt's multi-master mode wants them.

use std::collections::BTreeMap;

use saltward_tests::{Folder, Machine, Master, Postgres, Salt, Sandbox, Server, Site, files, wait_until};

use crate::link::Link;

pub struct Pair {
    pub a: Site,
    pub b: Site,
    /// Between `b`'s server and the database.
    pub link: Link,
    pub database: Postgres,
}

/// A master like `first`, on another loopback address. It has its folders, and is not running.
pub fn twin_of(first: &Master, salt: Salt, address: &str) -> Master {
    let mut twin = Master::new(&first.sandbox, salt).with_folders();
    (twin.publish_port, twin.ret_port) = (first.publish_port, first.ret_port);
    for name in ["master.pem", "master.pub"] {
        files::write(&twin.pki_dir().join(name), &files::read(&first.pki_dir().join(name)));
    }
    let ports =
        format!("interface: {address}\npublish_port: {}\nret_port: {}\n", first.publish_port, first.ret_port);
    files::write(&twin.config_dir().join("master.d/twin.conf"), &ports);
    twin
}

/// A server for `master` that has `first`'s TLS key, and has not been started.
pub fn joiner(first: &Server, master: &Master, url: &str, settings: &str) -> Server {
    let server = Server::new(master, &with_database(url, settings));
    files::write(&server.identity_file(), &files::read(&first.identity_file()));
    server
}

pub fn with_database(url: &str, settings: &str) -> String {
    format!("database = '{url}'\n{settings}")
}

pub fn accepted(master: &Master) -> BTreeMap<String, String> {
    let ids = master.ids(Folder::Accepted).into_iter();
    ids.filter_map(|id| Some((id.clone(), master.accepted(&id)?))).collect()
}

impl Pair {
    /// With the masters' folders only.
    #[track_caller]
    pub fn offline(settings: &str) -> Option<Self> {
        Self::new(Salt::V3008, settings, |_| {})
    }

    #[track_caller]
    pub fn live(salt: Salt, settings: &str) -> Option<Self> {
        Self::new(salt, settings, Master::start)
    }

    #[track_caller]
    pub fn new(salt: Salt, settings: &str, prepare: impl Fn(&mut Master) + Sync) -> Option<Self> {
        let sandbox = Sandbox::default();
        let database = Postgres::start(&sandbox)?;
        let link = Link::to(database.port);
        let mut first = Master::new(&sandbox, salt).with_folders();
        let mut second = twin_of(&first, salt, "127.0.0.2");
        std::thread::scope(|scope| {
            scope.spawn(|| prepare(&mut first));
            prepare(&mut second);
        });
        let a = Site::around(first, &with_database(&database.url(), settings));
        let mut server = joiner(&a.server, &second, &database.url_through(link.port), settings);
        server.start();
        wait_until("each server to know the other", || {
            [&a.server, &server]
                .iter()
                .all(|server| server.status()["servers"].as_array().unwrap().len() == 2)
        });
        Some(Self { a, b: Site { server, master: second }, link, database })
    }

    pub fn sites(&self) -> [&Site; 2] {
        [&self.a, &self.b]
    }

    /// A new machine whose minion has both masters, and uses `first` first.
    pub fn machine(&self, failover: bool, first: &str) -> Machine {
        let machine = self.a.machine();
        let masters = if first == "a" { "[127.0.0.1, 127.0.0.2]" } else { "[127.0.0.2, 127.0.0.1]" };
        let mode = if failover {
            "master_type: failover\nretry_dns: 0\nmaster_alive_interval: 2\nauth_timeout: 5\nauth_tries: 1\nmaster_tries: -1\n"
        } else {
            ""
        };
        files::write(
            &machine.minion.config_dir().join("minion.d/masters.conf"),
            &format!("master: {masters}\n{mode}"),
        );
        machine
    }

    #[track_caller]
    pub fn wait_for_key(&self, id: &str, fingerprint: Option<String>) {
        wait_until(&format!("both masters to have {fingerprint:?} for {id}"), || {
            self.sites().iter().all(|site| site.master.accepted(id) == fingerprint)
        });
    }

    /// What `master list` calls `b`'s master.
    pub fn name_of_b(&self) -> String {
        let masters = self.a.server.json("master list");
        masters.as_array().unwrap().iter().find(|master| master["own"] == false).unwrap()["name"]
            .as_str()
            .unwrap()
            .into()
    }
}
