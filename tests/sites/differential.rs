//! Generated configs go through Salt's loader and through ours. `SALTWARD_SEED` and `SALTWARD_CONFIGS` give another run.

use std::path::Path;

use saltward_salt::bus::Endpoint;
use saltward_salt::{HashType, MasterConfig, MasterFinger, MinionConfig, PlainKey};
use saltward_tests::{Master, Salt, Sandbox, files};
use serde_json::{Value, json};

use crate::generator::Generator;

/// Prints, for each folder, what Salt's own code makes of the options, or null if Salt does not load them.
const ASK_SALT: &str = r#"
import json, logging, os, sys
import salt.config, salt.utils.crypt, salt.utils.network, salt.utils.sdb
logging.disable(logging.CRITICAL)
salt.utils.network.generate_minion_id = lambda: "guessed"
salt.utils.sdb.sdb_get = lambda uri, *_, **__: "looked-up"
role, key_file, *folders = sys.argv[1:]

def unless_unknown(value):
    return None if "guessed" in str(value) or "looked-up" in str(value) else value

def masters(o):
    hosts = o["master"] if isinstance(o["master"], list) else [o["master"]]
    pairs = map(salt.utils.network.parse_host_port, hosts)
    return unless_unknown([f"{host} port {port or int(o['master_port'])}" for host, port in pairs])

BOTH = {
    "finger": lambda o: salt.utils.crypt.pem_finger(key_file, sum_type=o["hash_type"]),
    "transport": lambda o: o["transport"],
}
MASTER = {
    # saltward asks Salt for an id that Salt makes up.
    "id": lambda o: None if o["id"].endswith("_master") else unless_unknown(o["id"]),
    "key_dir": lambda o: o["pki_dir"] if o.get("cluster_id") is None else o.get("cluster_pki_dir") or o["pki_dir"],
    "cache_dir": lambda o: o["cachedir"],
    "bus": lambda o: int(o["tcp_master_pub_port"]) if o["ipc_mode"] == "tcp" else o["sock_dir"],
    "autoreject_file": lambda o: o.get("autoreject_file"),
    "port": lambda o: int(o["ret_port"]),
    "loop_interval": lambda o: int(o["loop_interval"]),
    "user": lambda o: o["user"],
    "flags": lambda o: [bool(o[name]) for name in
        ("open_mode", "auto_accept", "rotate_aes_key", "preserve_minion_cache", "order_masters", "master_sign_pubkey")],
}
MINION = {
    "id": lambda o: unless_unknown(o["id"]),
    "pki_dir": lambda o: o["pki_dir"],
    "keysize": lambda o: o["keysize"],
    "masters": masters,
    "master_finger": lambda o: str(o["master_finger"] or ""),
    "verifies_signature": lambda o: bool(o["verify_master_pubkey_sign"]),
}

def answer(folder):
    try:
        options = getattr(salt.config, role + "_config")(os.path.join(folder, role))
    except (Exception, SystemExit):
        return None
    answers = {}
    for name, read in {**BOTH, **(MASTER if role == "master" else MINION)}.items():
        try:
            answers[name] = read(options)
        except Exception:
            pass
    return answers

print(json.dumps([answer(folder) for folder in folders], default=str))
"#;

/// The options that a refusal may name.
const NEEDED: &str = "id root_dir pki_dir append_domain hash_type transport cachedir sock_dir autoreject_file ret_port \
    loop_interval user cluster_id cluster_pki_dir ipc_mode tcp_master_pub_port keysize include default_include \
    append_minionid_config_dirs rotate_aes_key preserve_minion_cache order_masters master_sign_pubkey minion_id_caching";

type Reading = Result<Value, String>;

fn finger(key: &str, hash: HashType) -> String {
    PlainKey::parse(key).unwrap().fingerprint(hash).to_string()
}

fn read_master(folder: &Path, key: &str) -> Reading {
    let config = MasterConfig::load(folder).map_err(|failure| failure.message)?;
    Ok(json!({
        "id": config.id,
        "finger": finger(key, config.hash_type),
        "transport": config.transport,
        "key_dir": config.key_dir,
        "cache_dir": config.cache_dir,
        "bus": match &config.event_source {
            Endpoint::Tcp(address) => json!(address.port()),
            Endpoint::Unix(path) => json!(path.parent()),
        },
        "autoreject_file": config.autoreject_file,
        "port": config.port,
        "loop_interval": config.loop_interval.as_secs(),
        "user": config.user.unwrap_or_else(|| saltward_salt::user_name(nix::unistd::geteuid().as_raw())),
        "flags": [config.open_mode, config.auto_accept, config.rotate_aes_key, config.preserve_minion_cache,
            config.order_masters, config.signing_key_file.is_some()],
    }))
}

fn read_minion(folder: &Path, key: &str) -> Reading {
    let config = MinionConfig::load(folder).map_err(|failure| failure.message)?;
    let sign_in = &config.sign_in;
    Ok(json!({
        "id": config.current_id().unwrap(),
        "finger": finger(key, config.hash_type),
        "transport": sign_in.transport,
        "pki_dir": config.pki_dir,
        "keysize": config.key_bits,
        "masters": sign_in.masters.as_ref().map(|masters| Vec::from_iter(masters.iter().map(ToString::to_string))),
        "master_finger": match &sign_in.master_finger {
            MasterFinger::Is(finger) => Some(finger.as_str()),
            MasterFinger::Unset => Some(""),
            MasterFinger::Unknown => None,
        },
        "verifies_signature": sign_in.verifies_signature,
    }))
}

pub fn number(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |text| text.parse().unwrap())
}

fn compare(salt: Salt, role: &str, read: fn(&Path, &str) -> Reading) {
    let master = Master::new(&Sandbox::default(), salt);
    let (key, key_file) = (master.sandbox.key().public, master.root.join("key.pub"));
    files::write(&key_file, &key);
    let mut generator = Generator::new(number("SALTWARD_SEED", 1));
    let folders: Vec<_> = (0..number("SALTWARD_CONFIGS", 400)).map(|_| master.sandbox.new_dir("c")).collect();
    folders.iter().for_each(|folder| generator.write(folder, role));
    // Ours first, since Salt's loader makes a missing file from its template.
    let ours: Vec<_> = folders.iter().map(|folder| read(folder, &key)).collect();
    let mut ask = master.sandbox.command(master.venv.join("bin/python"));
    let salts =
        saltward_tests::run(ask.args(["-c", ASK_SALT, role]).arg(&key_file).args(&folders)).succeeds().json();

    let (mut same, mut refused) = (0, 0);
    for ((folder, ours), salts) in folders.iter().zip(ours).zip(salts.as_array().unwrap()) {
        let Some(salts) = salts.as_object() else { continue };
        let case = || format!("{:#?}", files::snapshot(folder));
        match ours {
            Ok(ours) => {
                // The options that the minion's sign-in alone needs may be left for Salt to work out.
                let is_left = |name: &str| ours[name].is_null() && ["masters", "transport"].contains(&name);
                for (name, value) in salts.iter().filter(|(name, _)| !is_left(name)) {
                    assert_eq!(ours[name], *value, "{name} of\n{}", case());
                }
                same += 1;
            }
            Err(refusal) => {
                let names = |option| refusal.starts_with(&format!("saltward needs {option} "));
                assert!(NEEDED.split_whitespace().any(names), "{refusal}: {}", case());
                refused += 1;
            }
        }
    }
    println!(
        "{role}: of {} configs, {same} gave Salt's result and {refused} were refused by name",
        folders.len()
    );
    assert!(same * 2 > folders.len() && refused * 4 < same, "too few were compared");
}

on_salt!(a_masters_config_gives_salts_result_or_a_refusal_by_name: V3006, V3007, V3008);
fn a_masters_config_gives_salts_result_or_a_refusal_by_name(salt: Salt) {
    compare(salt, "master", read_master);
}

on_salt!(a_minions_config_gives_salts_result_or_a_refusal_by_name: V3006, V3007, V3008);
fn a_minions_config_gives_salts_result_or_a_refusal_by_name(salt: Salt) {
    compare(salt, "minion", read_minion);
}
