//! The least that answering a datagram can cost: a thread that waits for one, and sends it back.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// As long as a heartbeat of these fleets.
const BYTES: usize = 183;

const LASTS: Duration = Duration::from_secs(30);

/// The CPU for each, at that many a second. Like the generator's, they come each millisecond.
pub fn at_rate(rate: f64) -> Duration {
    let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(server.local_addr().unwrap()).unwrap();
    client.set_nonblocking(true).unwrap();
    let echo = std::thread::spawn(move || {
        let (mut buffer, mut count) = ([0; BYTES], 0);
        while let (length @ 1.., from) = server.recv_from(&mut buffer).unwrap() {
            server.send_to(&buffer[..length], from).unwrap();
            count += 1;
        }
        Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap()) / count
    });
    let (began, mut sent, mut buffer) = (Instant::now(), 0.0, [0; BYTES]);
    while began.elapsed() < LASTS {
        std::thread::sleep(Duration::from_millis(1));
        while client.recv(&mut buffer).is_ok() {}
        while sent < began.elapsed().as_secs_f64() * rate {
            client.send(&buffer).unwrap();
            sent += 1.0;
        }
    }
    client.send(&[]).unwrap();
    echo.join().unwrap()
}
