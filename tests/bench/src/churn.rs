//! Autoscaling: machines come, publish their SSH keys and go, and as many grants are never used.

use std::time::Instant;

use saltward_proto::Token;
use saltward_proto::messages::{Grant, Leave};
use saltward_proto::ssh::Publish;
use saltward_tests::Site;

use crate::commands::DEFAULT_TIMERS;
use crate::keys::keys;
use crate::measure::{block_on, cpu};
use crate::minion::minions;

const ROUNDS: usize = 5;
const CYCLES: usize = 1000;

pub fn cycles() {
    let keys = keys(ROUNDS * CYCLES);
    for (what, ids, forget_after) in
        [("new ids", usize::MAX, "30d"), ("five ids", 5, "30d"), ("new ids", usize::MAX, "2s")]
    {
        let settings =
            format!("{DEFAULT_TIMERS}\nforget-after = '{forget_after}'\n[pools.web]\nshare-ssh-keys = true");
        let site = Site::offline(&settings);
        let provisioner: Token = site.server.token("--match * --provisioner --pool web").parse().unwrap();
        let mut machines = minions(&keys, &provisioner, site.server.port).into_iter().enumerate();
        let rounds = [(); ROUNDS].map(|()| {
            let (began, before) = (Instant::now(), cpu(site.server.pid()));
            block_on(async {
                for (number, mut machine) in machines.by_ref().take(CYCLES) {
                    machine.id = format!("web{}", number % ids).parse().unwrap();
                    let (id, credential) = (machine.id.clone(), provisioner.secret.clone().unwrap());
                    let grant = Grant { credential, id: id.clone(), ttl: None };
                    machine.ask(&grant).await.unwrap();
                    let token = machine.ask(&grant).await.unwrap().token.expose().parse().unwrap();
                    assert!(machine.enrol(&token).await.unwrap().outcome.is_enrolled());
                    machine
                        .ask(&Publish { id: id.clone(), keys: Default::default(), addresses: Vec::new() })
                        .await
                        .unwrap();
                    assert!(machine.ask(&Leave { id, run: None }).await.unwrap().retired);
                }
            });
            format!(
                "{:.1?} ({:.1?} of CPU)",
                began.elapsed() / CYCLES as u32,
                (cpu(site.server.pid()) - before) / CYCLES as u32
            )
        });
        let tokens = site.server.json("token list").as_array().unwrap().len();
        println!(
            "{what}, forget-after {forget_after}: a cycle in each {CYCLES} takes {}; {tokens} tokens are left",
            rounds.join(", ")
        );
    }
}
