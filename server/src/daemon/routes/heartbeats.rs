//! Heartbeats, over HTTPS and by datagram. They go to the roster, and wait for no turn.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use saltward_base::Result;
use saltward_proto::datagram::{Beat, Leased, Verdict};
use saltward_proto::messages::{LeasingHeartbeat, LeasingPulse, Pulse};

use super::master_key::{self, Asker};
use super::port::{Port, proved_key};
use crate::daemon::net::datagrams::Datagrams;
use crate::daemon::net::http::Peer;
use crate::daemon::parts::deployment::Deployment;
use crate::daemon::server::Server;
use crate::model::{ListenTime, millis};
use crate::policy::liveness::Turn;
use crate::settings::Settings;

pub async fn over_https(port: Arc<Port>, peer: Peer, request: LeasingHeartbeat) -> Result<LeasingPulse> {
    let (server, LeasingHeartbeat { full, wants_lease }) = (&port.server, request);
    let (key, settings, now) = (proved_key(&peer)?, server.settings(), server.writer.now());
    let heard = server.roster.heartbeat(key, peer.address, &full, settings.heartbeat.0, now);
    let deployment = server.deployment();
    let usual = usual_pulse(&deployment, &settings);
    let asker = if full.beat.run.is_some() { Asker::Agent } else { Asker::Query };
    let may_tell_key = heard.is_some_and(|heard| !heard.omit_master_key)
        && master_key::may_tell(server, &deployment, &full.beat.id, asker);
    let rotate = heard.and(full.beat.run).is_some()
        && server.invitations.is_turn_of(key, &full, settings.key_rotations_per_minute, now.listened);
    server.writer.counters.heartbeats.inc();
    let pulse = Pulse {
        enrolled: heard.is_some(),
        restart_minion: heard.is_some_and(|heard| heard.restart_minion),
        master_key: if may_tell_key { usual.master_key } else { None },
        minion_down: heard.is_some_and(|heard| heard.minion_down),
        rotate,
        ..usual
    };
    let address = peer.address.filter(|_| wants_lease && server.takes_datagrams.load(Ordering::Relaxed));
    let leased = address.and_then(|address| Leased::of(&full, key, address, &pulse));
    Ok(LeasingPulse { lease: leased.and_then(|leased| server.identity.sealer().lease(&leased)), pulse })
}

/// If the port cannot be had, agents get no leases, and so stay with HTTPS.
pub fn take_datagrams(server: &Arc<Server>, address: SocketAddr) {
    match Datagrams::bind(address) {
        Err(error) => {
            tracing::warn!(
                "cannot listen on {address} for UDP, so heartbeats use HTTPS until a restart: {error}"
            )
        }
        Ok(datagrams) => {
            server.takes_datagrams.store(true, Ordering::Relaxed);
            // With it, no turn of another server or of an earlier start is one of these.
            let (server, epoch) = (server.clone(), rand::random());
            std::thread::spawn(move || datagrams.serve(|| by_datagram(&server, epoch)));
        }
    }
}

fn by_datagram(server: &Server, epoch: u64) -> impl Fn(&[u8], IpAddr) -> Option<Vec<u8>> {
    let (settings, sealer, now) = (server.settings(), server.identity.sealer(), server.writer.now());
    let deployment = server.deployment();
    let usual = usual_pulse(&deployment, &settings);
    let pulse = usual.digest();
    let change = deployment.master_key.and(deployment.key_change);
    let older_pulses = older_pulses(&deployment, &usual);
    move |datagram, from| {
        // A server that is stopping would not save it.
        let beat =
            Beat::read(datagram, &sealer).filter(|_| server.takes_datagrams.load(Ordering::Relaxed))?;
        let (leased, turn) = (&beat.leased, Turn(ListenTime(beat.head.turn ^ epoch)));
        let is_current = leased.pulse == pulse;
        let is_waiting = || {
            older_pulses.contains(&leased.pulse)
                && server.roster.is_enrolled(&leased.id, leased.key)
                && !master_key::may_tell(server, &deployment, &leased.id, Asker::Agent)
        };
        let has_news = leased.address != from
            || !(is_current || is_waiting())
            || server.invitations.has_news_for(leased, settings.key_rotations_per_minute, now.listened);
        let (verdict, Turn(next)) = if has_news {
            (Verdict::ComeByHttps, turn)
        } else {
            let known_change = match change {
                Some(change) if is_current => change.seq,
                _ => 0,
            };
            server.roster.repeat(leased, turn, known_change, settings.heartbeat.0, now)
        };
        if verdict == Verdict::Well {
            server.writer.counters.heartbeats.inc();
            server.writer.counters.datagram_heartbeats.inc();
        }
        Some(beat.answer(verdict, next.0 ^ epoch))
    }
}

/// The digests of the replies that an agent may keep while it is not told of the master's key. So neither a change
/// of that key nor a start of the master sends a whole fleet to HTTPS at once.
fn older_pulses(deployment: &Deployment, usual: &Pulse) -> Vec<u64> {
    if deployment.master_key.is_some() && deployment.key_change.is_none() {
        return Vec::new();
    }
    let keys = [None, deployment.last_known_key, deployment.key_change.map(|change| change.former)];
    keys.map(|master_key| Pulse { master_key, ..usual.clone() }.digest()).into()
}

/// What an enrolled agent is told when nothing concerns it alone.
fn usual_pulse(deployment: &Deployment, settings: &Settings) -> Pulse {
    Pulse {
        enrolled: true,
        interval_ms: millis(settings.heartbeat.0),
        restart_minion: false,
        master_key: deployment.master_key,
        minion_down: false,
        rotate: false,
        contact: deployment.contact.clone(),
    }
}
