use super::*;
use crate::messages::{FullHeartbeat, Pulse, Rotation};
use crate::tls::Identity;
use crate::{Contact, KeyId};

const HEAD: Head = Head { nonce: 7, turn: 9 };

fn leased(id: &str, address: &str) -> Leased {
    let (id, address, key) = (id.parse().unwrap(), address.parse().unwrap(), KeyId::of(b"key"));
    Leased { id, key, run: u64::MAX, minion_runs: Some(false), address, pulse: 3 }
}

fn sealer() -> Sealer {
    Sealer::new(&Identity::generate_pem().unwrap())
}

/// Each bit flipped, each end cut off, and a byte added.
fn damaged(datagram: &[u8]) -> Vec<Vec<u8>> {
    let flip = |bit: usize| {
        let mut flipped = datagram.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    };
    let cut = (0..datagram.len()).flat_map(|at| [datagram[..at].to_vec(), datagram[at + 1..].to_vec()]);
    (0..datagram.len() * 8).map(flip).chain(cut).chain([[datagram, &[0]].concat()]).collect()
}

#[test]
fn the_shortest_and_the_longest_heartbeat_come_through_and_get_a_shorter_answer() {
    let sealer = sealer();
    for leased in [leased("a", "192.0.2.1"), leased(&"x".repeat(255), "2001:db8::1")] {
        let lease = sealer.lease(&leased).unwrap();
        let datagram = lease.beat(HEAD);
        let beat = Beat::read(&datagram, &sealer).unwrap();
        assert_eq!((beat.head, &beat.leased), (HEAD, &leased));
        for verdict in [Verdict::Well, Verdict::Again, Verdict::ComeByHttps] {
            let answer = beat.answer(verdict, 10);
            assert!(answer.len() < datagram.len() && datagram.len() <= MOST_BYTES);
            assert_eq!(lease.read_answer(&answer, HEAD.nonce), Some((verdict, 10)));
        }
    }
}

#[test]
fn nothing_that_is_damaged_reflected_or_anothers_is_read() {
    let sealer = sealer();
    let [lease, other] = ["web1", "web2"].map(|id| sealer.lease(&leased(id, "192.0.2.1")).unwrap());
    let datagram = lease.beat(HEAD);
    let answer = Beat::read(&datagram, &sealer).unwrap().answer(Verdict::Well, 10);
    let stolen = Lease { cookie: lease.cookie.clone(), secret: other.secret.clone() }.beat(HEAD);
    for bad in damaged(&datagram).iter().chain([&answer, &stolen]) {
        assert!(Beat::read(bad, &sealer).is_none());
    }
    for bad in damaged(&answer).iter().chain([&datagram]) {
        assert_eq!(lease.read_answer(bad, HEAD.nonce), None);
    }
    assert_eq!((lease.read_answer(&answer, 8), other.read_answer(&answer, HEAD.nonce)), (None, None));
    assert!(!datagram.windows(4).any(|bytes| bytes == b"web1"));
}

#[test]
fn a_lease_lasts_as_long_as_the_tls_key_that_was_newest() {
    let [old, new] = [(); 2].map(|()| Identity::generate_pem().unwrap());
    let both = Secret::from(format!("{}{}", old.expose(), new.expose()).replace('\n', "\r\n"));
    let is_read = |by: &Secret, from: &Secret| {
        let lease = Sealer::new(from).lease(&leased("web1", "192.0.2.1")).unwrap();
        Beat::read(&lease.beat(HEAD), &Sealer::new(by)).is_some()
    };
    assert!(is_read(&old, &old) && is_read(&both, &old) && is_read(&new, &both));
    assert!(!is_read(&new, &old));
}

#[test]
fn there_is_no_lease_on_news() {
    let usual = leased("web1", "192.0.2.1");
    let (restart_minion, minion_down, rotate, master_key) = Default::default();
    let contact = Contact::default();
    let pulse =
        Pulse { enrolled: true, interval_ms: 1000, restart_minion, master_key, minion_down, rotate, contact };
    type Change = fn(&mut FullHeartbeat, &mut Pulse);
    let is_leased = |change: Change| {
        let (mut full, mut pulse) = (usual.heartbeat(), pulse.clone());
        change(&mut full, &mut pulse);
        Leased::of(&full, usual.key, usual.address, &pulse).is_some()
    };
    assert!(is_leased(|_, _| ()));
    let news: [Change; 9] = [
        |full, _| full.beat.run = None,
        |full, _| full.beat.key_on_disk = None,
        |full, _| full.rotation = Some(Rotation::UnderWay),
        |full, _| full.rotation_fault = Some("full disk".into()),
        |full, _| full.restart_fault = Some("no such unit".into()),
        |_, pulse| pulse.enrolled = false,
        |_, pulse| pulse.restart_minion = true,
        |_, pulse| pulse.minion_down = true,
        |_, pulse| pulse.rotate = true,
    ];
    assert_eq!(news.map(is_leased), [false; 9]);
}
