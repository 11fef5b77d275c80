//! Heartbeats, over HTTPS and by datagram. They go to the roster, and wait for no turn.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use saltward_base::Result;
use saltward_proto::datagram::{Beat, Leased, Verdict};
use saltward_proto::messages::{LeasingHeartbeat, LeasingPulse, Pulse};

use super::port::{Port, proved_key};
use crate::daemon::net::datagrams::Datagrams;
use crate::daemon::net::http::Peer;
use crate::daemon::server::Server;
use crate::model::{ListenTime, millis};
use crate::policy::liveness::Turn;
use crate::settings::Settings;

pub async fn over_https(port: Arc<Port>, peer: Peer, request: LeasingHeartbeat) -> Result<LeasingPulse> {
    let (server, LeasingHeartbeat { full, wants_lease }) = (&port.server, request);
    let (key, settings, now) = (proved_key(&peer)?, server.settings(), server.writer.now());
    let (heard, usual) = (
        server.roster.heartbeat(key, peer.address, &full, settings.heartbeat.0, now),
        usual_pulse(server, &settings),
    );
    let rotate = heard.and(full.beat.run).is_some()
        && server.invitations.is_turn_of(key, &full, settings.key_rotations_per_minute, now.listened);
    server.writer.counters.heartbeats.inc();
    let pulse = Pulse {
        enrolled: heard.is_some(),
        restart_minion: heard.is_some_and(|heard| heard.restart_minion),
        master_key: heard.and(usual.master_key),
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
    let pulse = usual_pulse(server, &settings).digest();
    move |datagram, from| {
        // A server that is stopping would not save it.
        let beat =
            Beat::read(datagram, &sealer).filter(|_| server.takes_datagrams.load(Ordering::Relaxed))?;
        let (leased, turn) = (&beat.leased, Turn(ListenTime(beat.head.turn ^ epoch)));
        let has_news = (leased.pulse, leased.address) != (pulse, from)
            || server.invitations.has_news_for(leased, settings.key_rotations_per_minute, now.listened);
        let (verdict, Turn(next)) = if has_news {
            (Verdict::ComeByHttps, turn)
        } else {
            server.roster.repeat(leased, turn, settings.heartbeat.0, now)
        };
        if verdict == Verdict::Well {
            server.writer.counters.heartbeats.inc();
            server.writer.counters.datagram_heartbeats.inc();
        }
        Some(beat.answer(verdict, next.0 ^ epoch))
    }
}

/// What an enrolled agent is told when nothing concerns it alone.
fn usual_pulse(server: &Server, settings: &Settings) -> Pulse {
    let deployment = server.deployment();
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
