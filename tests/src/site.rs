//! A master with its saltward server: where most tests start.

use crate::{Folder, Key, Machine, Master, Salt, Sandbox, Server, files, run};

pub struct Site {
    pub server: Server,
    pub master: Master,
}

impl Site {
    /// With a running master. `settings` goes into server.toml.
    pub fn live(salt: Salt, settings: &str) -> Self {
        Self::around(Master::new(&Sandbox::default(), salt).started(), settings)
    }

    /// With a master's folders only, which saves seconds. Nobody can sign in or be pinged.
    pub fn offline(settings: &str) -> Self {
        Self::around(Master::new(&Sandbox::default(), Salt::V3008).with_folders(), settings)
    }

    pub fn around(master: Master, settings: &str) -> Self {
        let mut server = Server::new(&master, settings);
        server.start();
        Self { server, master }
    }

    /// Starts the server afresh on the file that `saltward backup backup.db` has made.
    pub fn restore_backup(&mut self) {
        self.server.kill();
        let state = self.server.state_dir();
        files::remove(&state);
        files::make_dir(&state);
        std::fs::copy(self.master.sandbox.path("backup.db"), state.join("registry.db")).unwrap();
        self.server.start();
    }

    /// Moves to a new host with `salt`, as the manual says, and returns the site there. This one is left stopped.
    ///
    /// The new Salt master takes over the old one's address, as it would its name. The new server has another.
    /// `prepare` is given the old site, which still runs, and the new one, which has never run.
    #[track_caller]
    pub fn move_to_new_host(&mut self, salt: Salt, prepare: impl FnOnce(&mut Self, &mut Self)) -> Self {
        let mut master = Master::new(&self.master.sandbox, salt);
        master.publish_port = self.master.publish_port;
        master.ret_port = self.master.ret_port;
        let ports = format!("publish_port: {}\nret_port: {}\n", master.publish_port, master.ret_port);
        files::write(&master.config_dir().join("master.d/ports.conf"), &ports);
        let mut new = Self { server: Server::new(&master, ""), master };
        prepare(self, &mut new);

        let state = new.server.state_dir();
        files::make_dir(&state);
        self.server.run(&format!("backup {}", state.join("registry.db").display())).succeeds();
        self.server.stop();
        self.master.stop();
        files::make_dir(&new.master.pki_dir());
        let mut copy = self.master.sandbox.command("cp");
        run(copy.arg("-aT").arg(self.master.pki_dir()).arg(new.master.pki_dir())).succeeds();
        new.master.start();
        new.server.start();
        new
    }

    pub fn key(&self) -> Key {
        self.master.sandbox.key()
    }

    /// A freshly built machine, with no id and no key.
    pub fn machine(&self) -> Machine {
        Machine::new(&self.master)
    }

    /// A machine that has enrolled in `pool` with a grant. Nothing runs on it.
    #[track_caller]
    pub fn enrolled(&self, id: &str, pool: &str) -> Machine {
        let machine = self.machine().with_key();
        machine.enroll(&self.server.token(&format!("--id {id} --pool {pool}")), "").outcome("accepted");
        machine
    }

    /// The same, with its agent running.
    #[track_caller]
    pub fn heartbeating(&self, id: &str, pool: &str) -> Machine {
        let mut machine = self.enrolled(id, pool);
        machine.start_agent();
        self.server.wait_for_heartbeats(id, 1);
        machine
    }

    /// The same, with its minion answering too.
    #[track_caller]
    pub fn working(&self, id: &str, pool: &str) -> Machine {
        let mut machine = self.heartbeating(id, pool);
        machine.minion.sign_in();
        self.master.wait_for_ping(id);
        machine
    }

    /// A machine that the master accepts and that has never run the agent. Nothing runs on it.
    pub fn agentless(&self, id: &str) -> Machine {
        let machine = self.machine().with_key();
        machine.minion.configure(&format!("id: '{id}'"));
        self.master.place(Folder::Accepted, id, &machine.minion.key().public);
        machine
    }

    /// Requires that the master accepts `machine`'s key as `id`.
    #[track_caller]
    pub fn assert_accepts(&self, id: &str, machine: &Machine) {
        assert_eq!(self.master.accepted(id), Some(machine.fingerprint()), "the master's key for {id}");
    }
}
