//! Commands to a TPM 2.0, in its own wire format. The libraries for that link C code, or need a newer Rust.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use saltward_base::{Failure, Kind, Result};

pub type Handle = [u8; 4];

#[derive(Clone, Copy)]
pub struct Command {
    name: &'static str,
    code: u32,
    /// Its reply starts with the handle of something that it has loaded.
    loads: bool,
}

pub const CREATE_PRIMARY: Command = Command { name: "CreatePrimary", code: 0x131, loads: true };
pub const ACTIVATE_CREDENTIAL: Command = Command { name: "ActivateCredential", code: 0x147, loads: false };
pub const POLICY_SECRET: Command = Command { name: "PolicySecret", code: 0x151, loads: false };
const FLUSH: Command = Command { name: "FlushContext", code: 0x165, loads: false };
pub const LOAD_EXTERNAL: Command = Command { name: "LoadExternal", code: 0x167, loads: true };
pub const READ_PUBLIC: Command = Command { name: "ReadPublic", code: 0x173, loads: false };
pub const START_SESSION: Command = Command { name: "StartAuthSession", code: 0x176, loads: true };

const HEADER_BYTES: usize = 10;
const MOST_REPLY_BYTES: usize = 4096;

/// `TPM_RC_YIELDED`, `TPM_RC_TESTING` and `TPM_RC_RETRY`, and how often a command is sent for them.
const BUSY: [u32; 3] = [0x908, 0x90a, 0x922];
const TRIES: usize = 50;

/// `TPM_RC_BAD_AUTH` and `TPM_RC_AUTH_FAIL` for the first session.
const WRONG_PASSWORD: [u32; 2] = [0x9a2, 0x98e];

/// The session that authorises the use of one handle.
pub struct Auth(pub Handle);

impl Auth {
    pub const NO_PASSWORD: Self = Self(0x4000_0009_u32.to_be_bytes());
}

pub struct Reply {
    pub handle: Handle,
    parameters: Vec<u8>,
}

impl Reply {
    /// The first parameter, if that is a `TPM2B`.
    pub fn first(&self) -> Option<&[u8]> {
        let (length, rest) = self.parameters.split_first_chunk()?;
        rest.get(..u16::from_be_bytes(*length).into())
    }
}

pub struct Device {
    file: File,
    path: PathBuf,
    loaded: Vec<Handle>,
}

impl Device {
    pub fn open(path: PathBuf) -> Result<Self> {
        let file = connect(&path).map_err(|error| fault(&path, error))?;
        Ok(Self { file, path, loaded: Vec::new() })
    }

    pub fn send(
        &mut self,
        command: Command,
        handles: &[Handle],
        auths: &[Auth],
        parameters: &[&[u8]],
    ) -> Result<Reply> {
        let request = encode(command, handles, auths, parameters);
        let (code, body) = self.exchange_when_ready(&request).map_err(|error| fault(&self.path, error))?;
        if code != 0 {
            let refusal = fault(&self.path, format_args!("it refused {} with code {code:#x}", command.name));
            let is_locked = WRONG_PASSWORD.contains(&code);
            return Err(if is_locked {
                refusal.next("Its endorsement hierarchy must have no password.")
            } else {
                refusal
            });
        }
        let (handle, rest) = match body.split_first_chunk() {
            Some((handle, rest)) if command.loads => (*handle, rest),
            _ => (Handle::default(), &body[..]),
        };
        self.loaded.extend(command.loads.then_some(handle));
        // With sessions, the parameters' size comes first.
        Ok(Reply {
            handle,
            parameters: rest.get(if auths.is_empty() { 0 } else { 4 }..).unwrap_or_default().to_vec(),
        })
    }

    fn exchange_when_ready(&mut self, request: &[u8]) -> io::Result<(u32, Vec<u8>)> {
        for _ in 1..TRIES {
            match self.exchange(request)? {
                (code, _) if BUSY.contains(&code) => std::thread::sleep(Duration::from_millis(100)),
                reply => return Ok(reply),
            }
        }
        self.exchange(request)
    }

    /// Returns the response code, and what follows it.
    fn exchange(&mut self, request: &[u8]) -> io::Result<(u32, Vec<u8>)> {
        self.file.write_all(request)?;
        // Older kernels drop whatever the first read leaves.
        let (mut reply, mut length) = (vec![0; MOST_REPLY_BYTES], 0);
        let number_at =
            |reply: &[u8], at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|byte| reply[at + byte]));
        while length < HEADER_BYTES.max(number_at(&reply, 2) as usize) {
            match self.file.read(&mut reply[length..])? {
                0 => return Err(io::Error::other("its reply is not a TPM 2.0's")),
                more => length += more,
            }
        }
        Ok((number_at(&reply, 6), reply[HEADER_BYTES..length].to_vec()))
    }
}

impl Drop for Device {
    /// A TPM has room for about three objects, and only the kernel's resource manager frees them by itself.
    fn drop(&mut self) {
        for handle in std::mem::take(&mut self.loaded) {
            self.send(FLUSH, &[], &[], &[&handle]).ok();
        }
    }
}

/// Anything else, such as a file or a disk that was named by mistake, must not be written to.
fn connect(path: &Path) -> io::Result<File> {
    match path.metadata()?.file_type() {
        kind if kind.is_socket() => UnixStream::connect(path).map(|socket| OwnedFd::from(socket).into()),
        kind if kind.is_char_device() => File::options().read(true).write(true).open(path),
        _ => Err(io::Error::other("it is neither a character device nor a socket")),
    }
}

fn encode(command: Command, handles: &[Handle], auths: &[Auth], parameters: &[&[u8]]) -> Vec<u8> {
    let length_of = |length: usize| u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes();
    // Each has no nonce and no password, and its session stays open.
    let auths: Vec<u8> =
        auths.iter().flat_map(|Auth(session)| [&session[..], &[0, 0, 1, 0, 0]].concat()).collect();
    let (tag, auths) = match auths.len() {
        0 => ([0x80, 0x01], auths),
        length => ([0x80, 0x02], [&length_of(length)[..], &auths].concat()),
    };
    let body = [handles.concat(), auths, parameters.concat()].concat();
    [&tag[..], &length_of(HEADER_BYTES + body.len()), &command.code.to_be_bytes(), &body].concat()
}

fn fault(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Kind::Config
        .because("bad-tpm", format_args!("cannot use the TPM at {}: {cause}", path.display()))
        .next("Check tpm in agent.toml. After setting it, run systemctl daemon-reload, so that the units see the device.")
}
