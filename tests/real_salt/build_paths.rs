//! A Salt that was built for other folders than the usual ones.

use std::path::{Path, PathBuf};

use saltward_salt::{Build, BuildPaths, MinionConfig, ProxyConfig};
use saltward_tests::{Folder, Machine, Output, Process, Salt, Sandbox, Site, files, run, wait_until};

const DEBIAN: &str = "LIB_STATE_DIR = '/var/lib/salt'\n";

/// A copy of an installed Salt, by hard links.
struct BuiltSalt(PathBuf);

impl BuiltSalt {
    fn new(sandbox: &Sandbox, salt: Salt) -> Self {
        let venv = sandbox.path("built");
        let copy = r#"cp -al "$0/." "$1" || { rm -rf "$1"; cp -a "$0/." "$1"; }"#;
        run(sandbox.command("sh").args(["-c", copy]).arg(salt.venv()).arg(&venv)).succeeds();
        Self(venv)
    }

    fn build_with(&self, syspaths: &str) {
        files::write(&self.0.join("lib/python3.11/site-packages/salt/_syspaths.py"), syspaths);
    }

    fn program(&self, name: &str) -> PathBuf {
        self.0.join("bin").join(name)
    }

    fn assert_signs_in(&self, site: &Site, machine: &Machine, id: &str) {
        let mut call = site.master.sandbox.command(self.program("salt-call"));
        call.arg("-c").arg(machine.minion.config_dir()).args(["--out=json", "grains.get", "id"]);
        assert_eq!(run(&mut call).succeeds().json()["local"], id);
    }
}

/// With `salt` as the one in the agent's PATH.
fn enroll(machine: &Machine, salt: Option<&BuiltSalt>, token: &str, arguments: &str) -> Output {
    let bin = salt.map(|salt| format!(":{}", salt.program("").display())).unwrap_or_default();
    let mut command = machine.command(&format!("enroll --json {arguments}"));
    run(command.env("PATH", format!("/usr/bin:/bin{bin}")).env("SALTWARD_TOKEN", token))
}

/// An accepted minion whose key is under `state_dir`.
fn accepted_under(site: &Site, id: &str, state_dir: &str) -> Machine {
    let machine = site.agentless(id);
    let folder = machine.root.join(state_dir);
    files::make_dir(&folder);
    std::fs::rename(machine.minion.config_dir().join("pki"), folder.join("pki")).unwrap();
    machine
}

#[test]
fn the_working_key_of_a_debian_build_is_adopted_and_a_new_one_goes_where_salt_looks() {
    let site = Site::live(Salt::V3006, "");
    let salt = BuiltSalt::new(&site.master.sandbox, Salt::V3006);
    salt.build_with(DEBIAN);
    let old = accepted_under(&site, "old", "var/lib/salt");
    let key = site.master.accepted("old");
    salt.assert_signs_in(&site, &old, "old");

    enroll(&old, Some(&salt), &site.server.grant("old"), "").outcome("adopted");
    assert_eq!(site.master.accepted("old"), key);
    assert!(!old.minion.pki_dir().exists());
    salt.assert_signs_in(&site, &old, "old");

    let new = site.machine();
    enroll(&new, Some(&salt), &site.server.grant("new"), "").outcome("accepted");
    salt.assert_signs_in(&site, &new, "new");

    // User data enrols first and installs Salt later. Then the gate runs.
    let early = site.machine();
    let grant = site.server.grant("early");
    enroll(&early, None, &grant, "").outcome("accepted");
    enroll(&early, Some(&salt), &grant, "--if-needed").succeeds();
    salt.assert_signs_in(&site, &early, "early");
    assert!(site.master.ids(Folder::Denied).is_empty());
}

#[test]
fn a_key_is_not_replaced_where_the_build_is_not_known() {
    let site = Site::offline("");
    let salt = BuiltSalt::new(&site.master.sandbox, Salt::V3008);
    let enroll_keeping_key = |machine: &Machine, salt: Option<&BuiltSalt>, id: &str| {
        let key = site.master.accepted(id);
        let said = enroll(machine, salt, &site.server.grant(id), "");
        assert_eq!(site.master.accepted(id), key, "{said}");
        said
    };

    // Salt is not found, but its folder shows that it is Debian's.
    let debian = accepted_under(&site, "debian", "var/lib/salt");
    enroll_keeping_key(&debian, None, "debian").outcome("adopted");

    let two_keys = accepted_under(&site, "two", "var/lib/salt").with_key();
    enroll_keeping_key(&two_keys, None, "two").fails(78).says("pki_dir");

    // With a Salt of the usual build, that key is only left over.
    salt.build_with("");
    files::remove(&two_keys.minion.pem_file());
    enroll(&two_keys, Some(&salt), &site.server.grant("two"), "").outcome("replaced");
    site.assert_accepts("two", &two_keys);

    let odd = accepted_under(&site, "odd", "srv/state");
    salt.build_with("LIB_STATE_DIR = '/srv/' + 'state'\n");
    enroll_keeping_key(&odd, Some(&salt), "odd").fails(78).says("_syspaths.py");

    salt.build_with("LIB_STATE_DIR = '/srv/state'\n");
    // As one process, so that none is left when it has been dropped.
    let mut minion = site.master.sandbox.command(salt.program("salt-minion"));
    let minion = Process::start(minion.args(["--disable-keepalive", "-c"]).arg(odd.minion.config_dir()));
    wait_until("the minion to start", || odd.root.join("var/cache/salt").exists());
    enroll_keeping_key(&odd, None, "odd").fails(78).says("srv/state/pki/minion");
    drop(minion);

    files::write(&odd.minion.config_dir().join("minion.d/_schedule.conf"), "");
    enroll_keeping_key(&odd, None, "odd").fails(78).says("has signed in before").says("pki_dir");
    odd.minion.configure("pki_dir: /srv/state/pki/minion");
    enroll_keeping_key(&odd, None, "odd").outcome("adopted");
}

/// For each config folder, prints the key folders of its minion, proxy and syndic, and where the id is cached.
const SALTS_PATHS: &str = r#"
import sys, salt.config as c
for folder in sys.argv[1:]:
    cached = []
    c._cache_id = lambda name, path: cached.append(path)
    print(c.minion_config(folder + "/minion", cache_minion_id=True)["pki_dir"])
    print(c.proxy_config(folder + "/proxy")["pki_dir"])
    print(c.syndic_config(folder + "/master", folder + "/minion")["pki_dir"])
    print(cached[0])
"#;

#[test]
fn the_paths_of_minions_proxies_and_syndics_are_salts_own() {
    let sandbox = Sandbox::default();
    let salt = BuiltSalt::new(&sandbox, Salt::V3008);
    let at = |text: &str| text.replace('@', sandbox.path("top").to_str().unwrap());
    let configs = [
        "",
        "root_dir: @/site",
        "root_dir: @/opt/inner",
        "pki_dir: @/keys",
        "root_dir: @/site\npki_dir: keys",
    ];
    let folders = configs.map(|config| {
        let folder = sandbox.new_dir("config");
        for role in ["minion", "proxy"] {
            files::write(&folder.join(role), &at(config));
        }
        files::write(&folder.join("master"), "id: any");
        folder
    });
    for syspaths in [
        DEBIAN,
        "ROOT_DIR = '@/opt'\nCONFIG_DIR = None\n",
        "ROOT_DIR = '@/opt'\nCONFIG_DIR = \"@/conf\"\nLIB_STATE_DIR = '@/opt/state'\n",
        "CONFIG_DIR = '@/usr/local/etc/salt'\n",
    ] {
        salt.build_with(&at(syspaths));
        // Salt's guess of an id is not under test, and would ask DNS.
        let code = format!("import salt.utils.network as n; n.generate_minion_id = lambda: 'a'{SALTS_PATHS}");
        let said =
            run(sandbox.command(salt.program("python")).args(["-B", "-c", &code]).args(&folders)).succeeds();

        let paths = BuildPaths::of_program(Build::Usual, &salt.program("salt-minion"));
        let ours = folders.iter().flat_map(|folder| {
            let minion = MinionConfig::load_for(paths.clone(), folder).unwrap();
            let proxy = ProxyConfig::load(&paths, folder).unwrap();
            [minion.pki_dir.clone(), proxy.pki_dir, minion.pki_dir, minion.id_cache]
        });
        assert_eq!(
            ours.collect::<Vec<_>>(),
            said.stdout.lines().map(Path::new).collect::<Vec<_>>(),
            "{syspaths}"
        );
    }
}
