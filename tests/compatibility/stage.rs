//! One release's fixtures, and a site and a machine made from them.

use std::path::{Path, PathBuf};

use saltward_tests::{Key, Machine, Master, Salt, Sandbox, Server, Site, Wire, files, run, wait_until};
use serde_json::Value;

/// Tokens name it. It is below the ports that other tests take.
const PORT: u16 = 25507;

pub const SETTINGS: &str = "[pools.web]\nshare-ssh-keys = true";

pub const SSH_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILM+rvN+ot98qgEN796jTiQfZfG1KaT0PtFDJ/XFSqti";

pub fn releases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("compatibility/releases")
}

pub struct Stage(pub PathBuf);

impl Stage {
    pub fn of(release: &str) -> Self {
        Self(releases().join(release))
    }

    pub fn read(&self, name: &str) -> Value {
        serde_json::from_str(&files::read(&self.0.join(name))).unwrap()
    }

    pub fn key(&self, name: &str) -> Key {
        let [private, public] =
            ["pem", "pub"].map(|kind| files::read(&self.0.join(format!("keys/{name}.{kind}"))));
        Key { private, public }
    }

    /// With whatever fixtures there are yet. Its server has not been started.
    pub fn site(&self) -> Site {
        let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
        let mut server = Server::new(&master, SETTINGS);
        server.port = PORT;
        files::write(&master.config_dir().join("master.d/port.conf"), "ret_port: 4506\n");
        copy(&master.sandbox, &self.0.join("master"), &master.pki_dir());
        copy(&master.sandbox, &self.0.join("server"), &server.state_dir());
        Site { server, master }
    }

    /// The status and the reply for a recorded request, which may name a key or have a bearer token.
    pub fn send(&self, site: &Site, exchange: &Value) -> (u16, Value) {
        let mut wire = Wire::to(&site.server, exchange["key"].as_str().map(|name| self.key(name)).as_ref());
        if let Some(bearer) = exchange["bearer"].as_str() {
            wire = wire.bearing(bearer);
        }
        wire.post(exchange["path"].as_str().unwrap(), &exchange["request"])
    }

    pub fn machine(&self, site: &Site) -> Machine {
        let machine = site.machine();
        copy(&site.master.sandbox, &self.0.join("machine"), &machine.root);
        machine
    }
}

/// Runs `machine`'s agent until it trusts its own host key, by the server's word or by what it has stored.
pub fn share_host_key(machine: &mut Machine) {
    let ssh = machine.root.join("ssh");
    files::write(&ssh.join("ssh_host_ed25519_key.pub"), SSH_KEY);
    let settings = format!("[ssh]\nhost-keys = '{0}'\nknown-hosts = '{0}/known_hosts'\n", ssh.display());
    files::append(&machine.config_file(), &settings);
    machine.start_agent();
    wait_until("its host key to be trusted", || files::count(&ssh.join("known_hosts"), SSH_KEY) > 0);
    machine.kill_agent();
}

/// Adds what `from` holds, if it exists, to `to`.
pub fn copy(sandbox: &Sandbox, from: &Path, to: &Path) {
    files::make_dir(to);
    if from.exists() {
        run(sandbox.command("cp").arg("-rT").arg(from).arg(to)).succeeds();
    }
}
