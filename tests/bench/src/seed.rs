//! Fleets that are put straight into the key store and the registry, as if their agents had enrolled.

use rusqlite::{Connection, params};
use saltward_proto::datagram::{Leased, Sealer};
use saltward_proto::{Token, random_name};
use saltward_salt::{KeyText, PlainKey};
use saltward_tests::{Folder, Master, Salt, Sandbox, Server, Site, files};

use crate::agent::Agent;
use crate::commands::DEFAULT_TIMERS;
use crate::keys::keys;
use crate::minion::{RUN, minions, name, source};

pub fn settings() -> String {
    format!("{DEFAULT_TIMERS}\n[pools.default]\nretire-after = '30m'")
}

/// Public keys with a random stretch in their modulus. Nobody has their private keys.
pub fn public_keys(count: usize) -> Vec<KeyText> {
    let real = keys(1).remove(0).public;
    let stretch = real.lines().nth(2).unwrap();
    (0..count)
        .map(|_| PlainKey::parse(&real.replace(stretch, &random_name::<32>())).unwrap().into())
        .collect()
}

pub fn master_with(sandbox: &Sandbox, keys: &[KeyText]) -> Master {
    let master = Master::new(sandbox, Salt::V3008).with_folders();
    place(&master, keys);
    master
}

fn place(master: &Master, keys: &[KeyText]) {
    for (number, key) in keys.iter().enumerate() {
        master.place(Folder::Accepted, &name(number), key.as_str());
    }
}

/// Its server has been stopped.
pub fn site_with(keys: &[KeyText]) -> Site {
    let mut site = Site::around(master_with(&Sandbox::default(), &[]), &settings());
    site.server.stop();
    place(&site.master, keys);
    let registry = Connection::open(site.server.state_dir().join("registry.db")).unwrap();
    registry.execute_batch("PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000; BEGIN").unwrap();
    let [mut incarnation, mut liveness, mut seen] = [
        "INSERT INTO incarnations (id, minion, key_id, key_text, pool, managed, unexplained, began, since, way) \
         VALUES (?1, ?2, ?3, ?4, 'default', 1, 0, 0, 0, 'pool-token')",
        "INSERT INTO liveness (incarnation, beat_every, seen_at, revision) VALUES (?1, 30000, 0, 0)",
        "INSERT INTO seen (store, minion, folder, key_id, key_text) SELECT store, ?1, 'accepted', ?2, ?3 FROM masters",
    ]
    .map(|sql| registry.prepare(sql).unwrap());
    for (number, key) in keys.iter().enumerate() {
        let (id, minion, key_id) = (random_name::<16>(), name(number), key.id().to_string());
        incarnation.execute(params![id, minion, key_id, key.as_str()]).unwrap();
        liveness.execute(params![id]).unwrap();
        seen.execute(params![minion, key_id, key.as_str()]).unwrap();
    }
    registry.execute_batch("COMMIT").unwrap();
    site
}

/// Agents with the leases that `servers` would have given them in turn, made with the servers' TLS key.
pub async fn agents(keys: &[KeyText], servers: &[&Server]) -> Vec<Agent> {
    let sealer = Sealer::new(&files::read(&servers[0].identity_file()).into());
    let (mut pulses, mut samples) = (Vec::new(), Vec::new());
    for server in servers {
        // A real machine learns what that server answers, and stays in the fleet.
        let token: Token = server.token("--match sample*").parse().unwrap();
        let mut sample = minions(&crate::keys::keys(1), &token, server.port).remove(0);
        sample.id = format!("sample{}", server.port).parse().unwrap();
        sample.enrol(&token).await.unwrap();
        pulses.push(sample.heartbeat().await.unwrap().digest());
        samples.push(Agent::leasing(sample).await);
    }
    let agent = |(number, key): (usize, &KeyText)| {
        let (id, address, at) = (name(number).parse().unwrap(), source(number), number % servers.len());
        let leased = Leased {
            id,
            key: key.id(),
            run: RUN,
            minion_runs: Some(true),
            address: address.into(),
            pulse: pulses[at],
        };
        Agent::with_only(sealer.lease(&leased).unwrap(), address, servers[at].port)
    };
    keys.iter().enumerate().map(agent).chain(samples).collect()
}
