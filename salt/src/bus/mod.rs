//! The master's event bus.

mod frame;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs, io};

pub use frame::{Decoder, Event, Framing};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

/// The field of each event that says when it was fired, to the microsecond.
pub const STAMP: &str = "_stamp";

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl Endpoint {
    /// The stream, and the process at its other end where that can be told.
    async fn connect(&self) -> io::Result<(Box<dyn Stream>, Option<i32>)> {
        match self {
            Self::Unix(path) => {
                let stream = UnixStream::connect(path).await?;
                let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
                Ok((Box::new(stream), peer))
            }
            Self::Tcp(address) => Ok((Box::new(TcpStream::connect(address).await?), None)),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

pub struct Subscriber {
    stream: Box<dyn Stream>,
    decoder: Decoder,
    chunk: Box<[u8]>,
    /// The process at the other end, where that can be told.
    peer: Option<Process>,
}

impl Subscriber {
    pub async fn connect(source: &Endpoint) -> io::Result<Self> {
        let (stream, peer) = source.connect().await?;
        let peer = peer.and_then(Process::with_id);
        Ok(Self { stream, decoder: Decoder::default(), chunk: vec![0; 64 * 1024].into(), peer })
    }

    /// How long the master has been running. Zero if that is unknown.
    pub fn master_age(&self) -> Duration {
        self.peer.and_then(Process::age).unwrap_or_default()
    }

    /// A name for this start of the master, which no other start has.
    pub(crate) fn master_process(&self) -> Option<String> {
        let Process { id, started } = self.peer?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(format!("{}/{id}/{started}", boot.trim()))
    }

    /// Waits for the next event. It can be cancelled without losing one.
    pub async fn next(&mut self) -> io::Result<Event> {
        loop {
            if let Some(event) = self.decoder.next_event()? {
                return Ok(event);
            }
            match self.stream.read(&mut self.chunk).await? {
                0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the master closed it")),
                length => self.decoder.push(&self.chunk[..length]),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Process {
    id: i32,
    /// In ticks since the boot.
    started: u64,
}

impl Process {
    fn with_id(id: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        Some(Self { id, started: stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()? })
    }

    /// From the kernel's own uptime, which no change of the wall clock moves.
    fn age(self) -> Option<Duration> {
        /// The unit of times in /proc, which Linux keeps fixed.
        const TICKS_PER_SECOND: f64 = 100.0;
        let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split_whitespace().next()?.parse().ok()?;
        Duration::try_from_secs_f64(uptime - self.started as f64 / TICKS_PER_SECOND).ok()
    }
}

pub struct Publisher {
    stream: Box<dyn Stream>,
    framing: Framing,
}

impl Publisher {
    /// A master passes on no event that is framed in the other way.
    pub async fn connect(sink: &Endpoint, framing: Framing) -> io::Result<Self> {
        Ok(Self { stream: sink.connect().await?.0, framing })
    }

    /// Fires an event, stamped as Salt stamps its own, and returns that stamp. `data` is a JSON object.
    pub async fn fire(&mut self, tag: &str, mut data: serde_json::Value) -> io::Result<String> {
        let stamp = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string();
        if let Some(fields) = data.as_object_mut() {
            fields.insert(STAMP.into(), stamp.as_str().into());
        }
        self.stream.write_all(&frame::encode(tag, &data, self.framing)?).await?;
        Ok(stamp)
    }
}
