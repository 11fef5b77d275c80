//! The master's event bus.

mod frame;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs, io};

pub use frame::{Decoder, Event};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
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
    master_age: Duration,
}

impl Subscriber {
    pub async fn connect(source: &Endpoint) -> io::Result<Self> {
        let (stream, peer) = source.connect().await?;
        let master_age = peer.and_then(process_age).unwrap_or_default();
        Ok(Self { stream, decoder: Decoder::default(), chunk: vec![0; 64 * 1024].into(), master_age })
    }

    /// How long the master had been running when this connection was made. Zero if that is unknown.
    pub fn master_age(&self) -> Duration {
        self.master_age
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

/// From the kernel's own uptime, which no change of the wall clock moves.
fn process_age(pid: i32) -> Option<Duration> {
    /// The unit of times in /proc, which Linux keeps fixed.
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let started: f64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split_whitespace().next()?.parse().ok()?;
    Duration::try_from_secs_f64(uptime - started / TICKS_PER_SECOND).ok()
}

pub struct Publisher(Box<dyn Stream>);

impl Publisher {
    pub async fn connect(sink: &Endpoint) -> io::Result<Self> {
        Ok(Self(sink.connect().await?.0))
    }

    /// Fires an event, stamped as Salt stamps its own. `data` is a JSON object.
    pub async fn fire(&mut self, tag: &str, mut data: serde_json::Value) -> io::Result<()> {
        if let Some(fields) = data.as_object_mut() {
            fields.insert(
                "_stamp".into(),
                jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string().into(),
            );
        }
        self.0.write_all(&frame::encode(tag, &data)?).await
    }
}
