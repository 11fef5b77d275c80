//! One machine's whole life, for any release of Salt.

use std::path::PathBuf;

use saltward_tests::{Folder, Master, Salt, Sandbox, Site, files, strings, wait_until};

/// Notes each `salt/key` event as a line of its `id` and `act`.
pub struct Reactor(PathBuf);

impl Reactor {
    /// For a master that has not started yet.
    pub fn on(master: &Master) -> Self {
        let heard = master.root.join("heard");
        let sls = master.root.join("key.sls");
        files::write(&heard, "");
        files::write(&sls, &format!("{{% do salt['file.append']({heard:?}, data.id ~ ' ' ~ data.act) %}}\n"));
        master.configure(&format!("reactor: [{{'salt/key': [{sls:?}]}}]"));
        Self(heard)
    }

    pub fn acts(&self, id: &str) -> Vec<String> {
        let heard = files::read(&self.0);
        heard.lines().filter_map(|line| line.strip_prefix(&format!("{id} "))).map(str::to_owned).collect()
    }

    /// Has `salt-key` accept a key as `id`, and returns the `act` that the reactor heard.
    pub fn word_of_salt_key(&self, master: &Master, id: &str) -> String {
        let key = master.sandbox.key();
        // The reactor may still be starting.
        wait_until("the reactor to hear salt-key", || {
            if self.acts(id).is_empty() {
                std::fs::remove_file(master.folder(Folder::Accepted).join(id)).ok();
                master.place(Folder::Pending, id, &key.public);
                master.run(&format!("salt-key -y -a {id}")).succeeds();
            }
            !self.acts(id).is_empty()
        });
        self.acts(id).remove(0)
    }
}

pub fn run(salt: Salt) {
    let master = Master::new(&Sandbox::default(), salt);
    let reactor = Reactor::on(&master);
    let master = master.started();
    let accept = reactor.word_of_salt_key(&master, "dead1");
    let site = Site::around(master, "ping-interval = 'never'\nping-timeout = '8s'");
    let bus = site.master.bus();

    // Enrol, sign in, event, ping.
    let mut first = site.enrolled("web1", "default");
    let master_key = files::read(&site.master.pki_dir().join("master.pub"));
    assert_eq!(files::read(&first.minion.master_key_file()).trim(), master_key.trim());
    first.minion.sign_in();
    wait_until("the reactor to hear of web1", || reactor.acts("web1") == [accept.as_str()]);
    assert_eq!(files::count(&site.server.log_file(), "cannot see how salt-key"), 0);
    first.run("verify").succeeds();

    // Prune. No agent runs, so only its answer to the ping keeps web1.
    site.server.wait_for_master_up();
    // Until it has missed three heartbeats, web1 would be spared without a ping.
    site.server.wait_for_state("web1", "silent");
    wait_until("both to be unseen", || site.server.ids("--unseen-for 2s").len() == 2);
    let pruned = site.server.json("prune --unseen-for 1s --yes");
    assert_eq!(strings(&pruned["changed"], "id"), ["dead1"]);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
    assert!(site.server.has_flag("web1", "agent-silent"), "web1 is known to be alive");
    wait_until("the reactor to hear of dead1", || reactor.acts("dead1").contains(&"delete".into()));

    // Rebuild. The old machine is alive, so the AES rotation that cuts it off comes at once.
    site.server.wait_for_no_rotation_owed();
    wait_until("the AES rotation for dead1", || bus.aes_rotations() == 1);
    let mut rebuilt = site.machine().with_key();
    rebuilt.enroll(&site.server.grant("web1"), "").outcome("replaced");
    first.minion.stop();
    wait_until("the AES rotation for the old web1", || bus.aes_rotations() == 2);
    rebuilt.minion.sign_in();
    site.master.wait_for_ping("web1");
    site.assert_accepts("web1", &rebuilt);

    let status = site.server.status();
    let version = site.master.run("salt --version").stdout;
    assert_eq!(version.split_whitespace().nth(1), status["salt_version"].as_str());
    assert_eq!(site.master.errors_about_events(), [""; 0]);
}
