//! The UDP side of the agents' port.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt, sockopt,
};
use saltward_proto::datagram::MOST_BYTES;

/// Waking a thread costs more than answering a heartbeat. So it naps for as long as this many take to come, which
/// the smallest of buffers holds, but within these bounds.
const AFTER_A_NAP: u32 = 100;
const NAPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];

/// How many share one look at the clock and the settings.
const MOST_IN_A_ROUND: u32 = 256;

/// Room for those that come during a hold-up. The kernel caps it at `rmem_max`.
const BUFFER_BYTES: usize = 4 << 20;

pub struct Datagrams {
    socket: UdpSocket,
    buffer: [u8; MOST_BYTES],
    control: Vec<u8>,
}

struct Received {
    length: usize,
    from: SockaddrStorage,
    /// Which of this host's addresses it came to.
    to: Option<ControlMessageOwned>,
}

impl Datagrams {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address)?;
        setsockopt(&socket, sockopt::RcvBuf, &BUFFER_BYTES)?;
        match address {
            SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        Ok(Self { socket, buffer: [0; MOST_BYTES], control: nix::cmsg_space!(in6_pktinfo) })
    }

    /// Takes a thread for ever. `begin_round` returns what answers the datagrams that are waiting.
    pub fn serve<A: Fn(&[u8], IpAddr) -> Option<Vec<u8>>>(mut self, begin_round: impl Fn() -> A) -> ! {
        let (mut nap, mut answers) = (NAPS[1], Vec::new());
        loop {
            let mut next = self.receive(MsgFlags::empty());
            let (answer, mut count) = (begin_round(), 0);
            while let Some(received) = next {
                let answer = received.source().and_then(|from| answer(&self.buffer[..received.length], from));
                answers.extend(answer.map(|answer| (answer, received)));
                count += 1;
                next = if count < MOST_IN_A_ROUND { self.receive(MsgFlags::MSG_DONTWAIT) } else { None };
            }
            // All together, while the kernel's code for that is in the processor's cache.
            answers.drain(..).for_each(|(answer, received)| self.send(&answer, &received));
            nap = (nap * AFTER_A_NAP / count.max(1)).clamp(NAPS[0], NAPS[1]);
            if count < MOST_IN_A_ROUND {
                std::thread::sleep(nap);
            }
        }
    }

    fn receive(&mut self, flags: MsgFlags) -> Option<Received> {
        let parts = &mut [IoSliceMut::new(&mut self.buffer)];
        let message = recvmsg(self.socket.as_raw_fd(), parts, Some(&mut self.control), flags).ok()?;
        Some(Received { length: message.bytes, from: message.address?, to: message.cmsgs().ok()?.next() })
    }

    /// From the address that was asked, since no firewall or agent takes an answer from another. An agent makes
    /// up for one that is lost.
    fn send(&self, answer: &[u8], asked: &Received) {
        let send = |from: &[ControlMessage]| {
            let (socket, parts) = (self.socket.as_raw_fd(), [IoSlice::new(answer)]);
            sendmsg(socket, &parts, from, MsgFlags::MSG_DONTWAIT, Some(&asked.from)).ok();
        };
        match asked.to {
            Some(ControlMessageOwned::Ipv4PacketInfo(to)) => {
                send(&[ControlMessage::Ipv4PacketInfo(&in_pktinfo { ipi_ifindex: 0, ..to })]);
            }
            Some(ControlMessageOwned::Ipv6PacketInfo(to)) => {
                send(&[ControlMessage::Ipv6PacketInfo(&in6_pktinfo { ipi6_ifindex: 0, ..to })]);
            }
            _ => send(&[]),
        }
    }
}

impl Received {
    fn source(&self) -> Option<IpAddr> {
        let v4 = self.from.as_sockaddr_in().map(|from| from.ip().into());
        v4.or_else(|| Some(self.from.as_sockaddr_in6()?.ip().to_canonical()))
    }
}
