//! As much of ZeroMQ's wire protocol, ZMTP 3, as one request or one subscription needs.
//!
//! Salt sends heartbeats on its sockets, at which the `zeromq` crate drops the connection.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::MAX_REPLY_BYTES;
use crate::bus::Stream;

/// The flags of a frame.
const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

const GREETING_BYTES: usize = 64;

/// The signature, the version 3.0, and the mechanism with no security. Zeros fill the rest.
const GREETING: &[u8] = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x00NULL";

pub(super) struct Socket(BufReader<Box<dyn Stream>>);

struct Frame {
    flags: u8,
    length: u64,
    /// Its first [`MAX_REPLY_BYTES`].
    start: Vec<u8>,
}

impl Socket {
    /// `kind` is `REQ` or `SUB`.
    pub async fn open(stream: Box<dyn Stream>, kind: &str) -> io::Result<Self> {
        let mut socket = Self(BufReader::new(stream));
        let mut greeting = GREETING.to_vec();
        greeting.resize(GREETING_BYTES, 0);
        socket.0.write_all(&greeting).await?;
        socket.0.read_exact(&mut greeting).await?;

        let length = (kind.len() as u32).to_be_bytes();
        socket
            .write(COMMAND, &[b"\x05READY\x0bSocket-Type".as_slice(), &length, kind.as_bytes()].concat())
            .await?;
        if !socket.read().await?.start.starts_with(b"\x05READY") {
            return Err(io::Error::other("it refused ZeroMQ's handshake"));
        }
        Ok(socket)
    }

    pub async fn request(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        // An empty frame comes before a request, and before its reply.
        self.write(MORE, b"").await?;
        self.write(0, message).await?;
        Ok(self.last_frame_of_message().await?.start)
    }

    pub async fn subscribe_to_all(&mut self) -> io::Result<()> {
        self.write(0, b"\x01").await
    }

    /// The length of the next message, without the topic that may come before it.
    pub async fn next_length(&mut self) -> io::Result<u64> {
        Ok(self.last_frame_of_message().await?.length)
    }

    async fn last_frame_of_message(&mut self) -> io::Result<Frame> {
        loop {
            let frame = self.read().await?;
            if frame.flags & (COMMAND | MORE) == 0 {
                return Ok(frame);
            }
            // Two bytes of a time limit come first, and the rest is sent back.
            if frame.flags & COMMAND != 0
                && let Some([_, _, context @ ..]) = frame.start.strip_prefix(b"\x04PING")
            {
                self.write(COMMAND, &[b"\x04PONG", context].concat()).await?;
            }
        }
    }

    async fn read(&mut self) -> io::Result<Frame> {
        let flags = self.0.read_u8().await?;
        let length =
            if flags & LONG == 0 { self.0.read_u8().await?.into() } else { self.0.read_u64().await? };
        let mut start = vec![0; length.min(MAX_REPLY_BYTES as u64) as usize];
        self.0.read_exact(&mut start).await?;
        let mut rest = (&mut self.0).take(length - start.len() as u64);
        tokio::io::copy(&mut rest, &mut tokio::io::sink()).await?;
        Ok(Frame { flags, length, start })
    }

    async fn write(&mut self, flags: u8, body: &[u8]) -> io::Result<()> {
        let head = match u8::try_from(body.len()) {
            Ok(length) => vec![flags, length],
            Err(_) => [[flags | LONG].as_slice(), &(body.len() as u64).to_be_bytes()].concat(),
        };
        self.0.write_all(&[&head, body].concat()).await
    }
}
