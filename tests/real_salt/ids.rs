//! The id that a machine asks for when nobody names one: Salt's own, or what a command prints.

use std::net::UdpSocket;
use std::path::PathBuf;
use std::process::Command;

use saltward_tests::{
    Folder, Issuer, Machine, Network, Output, Salt, Sandbox, Site, files, program, run, wait_until,
};
use serde_json::json;

/// Gives a command its own host name and system folders. What it writes there stays in the host's folder.
const ENTER: &str = r#"for folder in etc usr var; do
    mkdir -p "$0/$folder" "$0/work/$folder"
    mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$0/$folder,workdir=$0/work/$folder" "/$folder"
done
mount -t tmpfs tmpfs /run
printf %s "$1" >/proc/sys/kernel/hostname
shift
exec "$@""#;

/// Prints Salt's id for each case. One process serves them all, since Salt takes a second to load.
const SALTS_IDS: &str = r#"
import json, pathlib, platform, socket, sys, salt.config
for name, hosts, hostname_file, config in json.loads(sys.argv[1]):
    socket.sethostname(name)
    platform._uname_cache = None
    pathlib.Path("/etc/hosts").write_text(hosts)
    pathlib.Path("/etc/hostname").write_text(hostname_file)
    print(salt.config.minion_config(config)["id"])
"#;

const WEB9: &str = "127.0.0.1 localhost\n127.0.1.1 web9.corp.example web9\n";

struct Host {
    name: String,
    root: PathBuf,
    sandbox: Sandbox,
}

impl Host {
    /// It takes a `Network`, so that no DNS query can leave.
    fn new(_: &Network, site: &Site, name: &str, hosts: &str) -> Self {
        let sandbox = site.master.sandbox.clone();
        let host = Self { name: name.into(), root: sandbox.new_dir("system"), sandbox };
        host.write("etc/hosts", hosts);
        host.write("etc/hostname", name);
        host.write("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
        host.write("etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:6 attempts:1\n");
        host
    }

    fn write(&self, path: &str, text: &str) {
        files::write(&self.root.join(path), text);
    }

    fn run(&self, inner: &Command) -> Output {
        let mut command = self.sandbox.command("unshare");
        command.args(["--mount", "--uts", "sh", "-ec", ENTER]).arg(&self.root).arg(&self.name);
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        run(command.arg(inner.get_program()).args(inner.get_args()))
    }

    fn enroll(&self, machine: &Machine, token: &str, arguments: &str) -> Output {
        self.run(machine.command(&format!("enroll --json {arguments}")).env("SALTWARD_TOKEN", token))
    }
}

/// With an address besides loopback, which changes what the resolver answers.
fn network() -> Option<Network> {
    let network = Network::enter()?;
    run(Command::new("ip").args(["address", "add", "10.0.0.5/32", "dev", "lo"])).succeeds();
    Some(network)
}

#[test]
fn the_id_from_the_host_name_is_the_one_that_salt_chooses() {
    let Some(network) = network() else { return };
    let both = "minion_id_lowercase: True\nminion_id_remove_domain: True";
    let local = "127.0.0.1 localhost\n";
    // The host name, /etc/hosts, /etc/hostname, Salt's config, and the id.
    let cases = [
        ("web9", WEB9, "", "", "web9.corp.example"),
        ("App7.example.test", local, "", both, "app7"),
        ("Db1", local, "other", "", "Db1"),
        ("db2", "10.0.0.5 db2 db2.alias.test db2.later.test\n", "", "", "db2.alias.test"),
        ("db3", "10.0.0.5 canonical db3\n", "", "", "canonical"),
        ("db4", "127.0.0.1 localhost localhost.localdomain db4\n", "", "", "db4"),
        ("db5", "127.0.0.1 localhost\n127.0.0.1 db5.corp.example db5\n", "", "", "db5"),
        ("db6", "::1 db6.six.test db6\n10.0.0.5 db6.four.test db6\n", "", "", "db6.six.test"),
        ("db7.a.Corp.test", local, "", "minion_id_remove_domain: corp.TEST", "db7.a"),
        ("db8.notcorp.test", local, "", "minion_id_remove_domain: corp.test", "db8.notcorp.test"),
        ("db9.old.test", local, "", "minion_id_remove_domain: True\nappend_domain: new.test", "db9.new.test"),
        ("DB10.new.test", local, "", "minion_id_lowercase: 'no'\nappend_domain: new.test", "db10.new.test"),
        ("localhost", local, "# The name\nfrom-file.test\n", "", "from-file.test"),
        ("localhost", "127.0.0.1 localhost\n10.0.0.9 far\n127.0.1.1 near # x\n", "", "", "near"),
        ("localhost", "::1 localhost\n127.0.0.1 first localhost\n", "second", "", "second"),
        ("localhost", "127.0.0.1 first localhost localhost.localdomain\n", "second", "", "first"),
    ];
    let site = Site::offline("");
    let machines = cases.map(|(.., config, _)| {
        let machine = site.machine().with_key();
        machine.minion.configure(config);
        machine
    });
    let expected = cases.map(|(.., id)| id);

    let input = cases.iter().zip(&machines).map(|((name, hosts, file, ..), machine)| {
        json!([name, hosts, file, machine.minion.config_dir().join("minion")])
    });
    let input = serde_json::Value::from_iter(input).to_string();
    for salt in [Salt::V3006, Salt::V3007, Salt::V3008] {
        let mut python = Command::new(salt.venv().join("bin/python"));
        let said = Host::new(&network, &site, "any", local).run(python.args(["-c", SALTS_IDS, &input]));
        assert_eq!(said.succeeds().stdout.lines().collect::<Vec<_>>(), expected, "{salt:?}");
    }

    let token = site.server.token("--match *");
    for (number, ((name, hosts, file, _, id), machine)) in cases.iter().zip(&machines).enumerate() {
        let host = Host::new(&network, &site, name, hosts);
        host.write("etc/hostname", file);
        let uses_flag = number % 2 == 0;
        if !uses_flag {
            files::append(&machine.config_file(), "id-from-hostname = true\n");
        }
        host.enroll(machine, &token, if uses_flag { "--id-from-hostname" } else { "" }).outcome("accepted");
        site.assert_accepts(id, machine);
    }

    // Salt would take the address 10.0.0.5.
    let nameless = Host::new(&network, &site, "localhost", local);
    nameless.enroll(&site.machine(), &token, "--id-from-hostname").fails(78).says("host name");
}

#[test]
fn an_id_function_is_left_to_salt() {
    let Some(network) = network() else { return };
    let site = Site::offline("");
    let host = Host::new(&network, &site, "web9", WEB9);
    let machine = site.machine().with_key();
    machine
        .minion
        .configure("id_function: {test.echo: {text: Rack4.example.test}}\nminion_id_lowercase: True");
    let mut enroll = machine.command("enroll --json --id-from-hostname");
    enroll.env("SALTWARD_TOKEN", site.server.token("--match *"));

    host.run(enroll.env("PATH", "/usr/bin:/bin")).fails(78).says("id_function");
    let path = format!("/usr/bin:/bin:{}", site.master.venv.join("bin").display());
    host.run(enroll.env("PATH", path)).outcome("accepted");
    site.assert_accepts("rack4.example.test", &machine);
}

#[test]
fn a_machine_that_enrolled_under_its_short_name_keeps_it() {
    let Some(network) = network() else { return };
    let site = Site::offline("");
    let token = site.server.token("--match web*");
    let host = Host::new(&network, &site, "web9", WEB9);
    let machine = site.machine().with_key();
    machine.enroll(&token, "--id web9").outcome("accepted");
    files::append(&machine.config_file(), "id-from-hostname = true\n");

    for arguments in ["", "--id-from-hostname", "--if-needed", "--if-needed --id-from-hostname"] {
        assert_eq!(host.enroll(&machine, &token, arguments).outcome("unchanged").json()["id"], "web9");
    }
    files::remove(&machine.state_dir());
    assert_eq!(host.enroll(&machine, &token, "").succeeds().json()["id"], "web9");
    assert_eq!(site.master.ids(Folder::Accepted), ["web9"]);
    site.assert_accepts("web9", &machine);
}

#[test]
fn the_gate_asks_for_another_id_when_the_host_is_renamed_and_not_when_a_lookup_fails() {
    let Some(network) = network() else { return };
    let site = Site::offline("");
    let token = site.server.token("--match *");
    let machine = site.machine().with_key();
    let gate = |name: &str, hosts: &str| {
        Host::new(&network, &site, name, hosts).enroll(&machine, &token, "--if-needed --id-from-hostname")
    };
    gate("node4", "10.0.0.5 web4.corp.example node4\n").outcome("accepted");

    gate("node4", "").outcome("unchanged");
    assert_eq!(site.master.ids(Folder::Accepted), ["web4.corp.example"]);

    // For a minion that has worked, the gate has only a few seconds in which to make a key and enrol it.
    wait_until("the gate to finish in time", || !gate("web9", WEB9).succeeds().ran_out_of_time());
    site.assert_accepts("web9.corp.example", &machine);
}

#[test]
fn with_dns_silent_a_new_machine_still_enrols_at_the_gate_and_an_enrolled_one_asks_nothing() {
    let Some(network) = network() else { return };
    let silent_dns = UdpSocket::bind("127.0.0.1:53").unwrap();
    silent_dns.set_nonblocking(true).unwrap();
    let queries = || std::iter::from_fn(|| silent_dns.recv(&mut [0; 512]).ok()).count();
    let site = Site::offline("");
    let token = site.server.token("--match web*");
    let host = Host::new(&network, &site, "web9", "127.0.0.1 localhost\n");
    let machine = site.machine();

    // The resolver waits for longer than the gate does for a minion that may start.
    host.enroll(&machine, &token, "--if-needed --id-from-hostname").outcome("accepted");
    site.assert_accepts("web9", &machine);
    assert_ne!(queries(), 0);

    host.enroll(&machine, &token, "--if-needed --id-from-hostname").outcome("unchanged");
    assert_eq!(queries(), 0);
}

#[test]
fn an_id_command_must_print_one_id() {
    let site = Site::offline("");
    let token = site.server.token("--match *");
    let machine = site.machine().with_key();
    let enroll = |command: &str| {
        machine.enroll(&token, &format!("--wait 0s --id-command {}", shlex::try_quote(command).unwrap()))
    };
    enroll("echo web1; echo no such key >&2; exit 3").fails(69).says("no such key");
    enroll("true").fails(69).says("printed nothing");
    enroll("/no/such/program").fails(78).says("id-command-failed");
    enroll("echo web1; echo web2").fails(78).says("not one word");
    enroll("echo 404 Not Found").fails(78).says("not one word");
    enroll("yes").fails(78).says("more than an id");
    for command in ["echo ../web1", "echo 'web*'", "printf %0256d 0"] {
        enroll(command).fails(2).says("invalid-id");
    }
    assert!(site.master.ids(Folder::Accepted).is_empty());

    enroll(r#"printf ' i-1%s\r\n' "$SALTWARD_TOKEN""#).outcome("accepted");
    site.assert_accepts("i-1", &machine);

    // The setting serves only a machine that has no id yet.
    files::append(&machine.config_file(), "id-command = 'echo i-2'\n");
    assert_eq!(machine.enroll(&token, "").outcome("unchanged").json()["id"], "i-1");
    files::append(&machine.config_file(), "id-from-hostname = true\n");
    machine.run("check-config").fails(78).says("both");
}

/// Takes the script out of user data, as cloud-init's `bootcmd` does.
const RUN_BOOTCMD: &str = r#"
import subprocess, sys, yaml
subprocess.run(["sh", "-c", yaml.safe_load(sys.argv[1])["bootcmd"][0]], check=True)
subprocess.run(["/usr/lib/saltward/join"], check=True)
"#;

#[test]
fn user_data_with_an_id_command_joins_by_the_aws_rule() {
    let Some(network) = network() else { return };
    let issuer = Issuer::new(&Sandbox::default());
    let id = "{/https:~1~1sts.amazonaws.com~1/ec2_source_instance_arn|last}";
    let site = Site::live(
        Salt::V3008,
        &issuer.rule("aws", &format!("id = '{id}'\nmachine = '{id}'\nmatch = 'i-*'")),
    );
    // All of this must reach the machine as text.
    let id_command = "cat \"/etc/instance\"'-id' # $(touch /etc/ran) `touch /etc/ran` \\n: @proof_setting@ @token@ é\u{ffff}";

    for (format, id) in [("shell", "i-0a1"), ("cloud-init", "i-0b2")] {
        let host = Host::new(&network, &site, "ip-10-0-0-5", "127.0.0.1 localhost\n");
        host.write("etc/instance-id", id);
        host.write("etc/saltward/agent.toml", "id-from-hostname = true\n");
        let ports =
            format!("master_port: {}\npublish_port: {}", site.master.ret_port, site.master.publish_port);
        host.write("etc/salt/minion", &format!("master: 127.0.0.1\n{ports}\nenable_fqdns_grains: False\n"));
        let agent = format!("exec '{}' \"$@\"", program("saltward-agent").display());
        for (name, body) in [
            ("saltward-agent", agent.as_str()),
            ("systemctl", r#"case "$*" in cat* | *is-*) exit 1 ;; esac"#),
            ("cloud-init-per", r#"shift 2; exec "$@""#),
        ] {
            files::write_script(&host.root.join("usr/bin").join(name), body);
        }
        let arn = format!("arn:aws:ec2:eu-west-1:123456789012:instance/{id}");
        let proof =
            issuer.flag_for(json!({ "https://sts.amazonaws.com/": { "ec2_source_instance_arn": arn } }));
        let flags = format!(
            "--public --format {format} {proof} --id-command {}",
            shlex::try_quote(id_command).unwrap()
        );
        let user_data = site.server.run(&format!("token create {flags}")).succeeds().stdout;

        let bin = site.master.venv.join("bin");
        match format {
            "shell" => host.run(Command::new("sh").args(["-c", &user_data])).succeeds(),
            _ => host.run(Command::new(bin.join("python")).args(["-c", RUN_BOOTCMD, &user_data])).succeeds(),
        };
        let settings: toml::Table = files::read(&host.root.join("etc/saltward/agent.toml")).parse().unwrap();
        assert_eq!(settings["id-command"].as_str(), Some(id_command));
        assert!(!host.root.join("etc/ran").exists());
        let signed_in =
            host.run(Command::new(bin.join("salt-call")).args(["--out=json", "grains.get", "id"]));
        assert_eq!(signed_in.succeeds().json()["local"], id);
    }
    assert_eq!(site.master.ids(Folder::Accepted), ["i-0a1", "i-0b2"]);
}

#[test]
fn an_id_command_goes_only_into_a_script_that_machines_share() {
    let site = Site::offline("");
    let create = |flags: &str| site.server.run(&format!("token create {flags}"));
    create("--match * --id-command hostname").fails(2).says("format");
    create("--id web1 --format shell --id-command hostname").says("cannot be used with");
    create("--match * --format shell --id-command 'a\nEND_OF_FILE'").fails(2).says("one line");
    create(&format!("--match * --format shell --id-command {}", "x".repeat(4097))).fails(2).says("at most");
    create(&format!("--match * --format shell --id-command {}", "x".repeat(4096))).succeeds();
}
