//! A listener on a master's event bus.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::wait_for;

/// How a frame starts when no length comes before it: a msgpack map of two entries.
const BARE_FRAME: u8 = 0x82;

/// Records every event from when it connects until the master stops.
pub struct Bus(Arc<Mutex<Vec<(String, Value)>>>);

impl Bus {
    pub(crate) fn listen(socket: &Path) -> Self {
        let mut stream = BufReader::new(wait_for("the event bus", || UnixStream::connect(socket).ok()));
        let events = Arc::new(Mutex::new(Vec::new()));
        let recorded = Arc::clone(&events);
        std::thread::spawn(move || {
            while let Some(body) = next_body(&mut stream) {
                recorded.lock().unwrap().extend(parse(&body));
            }
        });
        Self(events)
    }

    /// The data of each event so far with this tag.
    pub fn events(&self, tag: &str) -> Vec<Value> {
        self.0.lock().unwrap().iter().filter(|event| event.0 == tag).map(|event| event.1.clone()).collect()
    }

    /// The tag of each event so far.
    pub fn tags(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(|event| event.0.clone()).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, tag: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("a {tag} event"), || self.events(tag).into_iter().find(&wanted))
    }

    /// The master's answer to each sign-in as `id`: `accept`, `pend`, `denied` or `reject`.
    pub fn sign_ins(&self, id: &str) -> Vec<String> {
        let events = self.events("salt/auth").into_iter().filter(|event| event["id"] == id);
        events.map(|event| event["act"].as_str().unwrap_or("reject").to_owned()).collect()
    }

    /// Each job that has been published.
    pub fn jobs(&self) -> Vec<Value> {
        let is_new_job = |tag: &str| tag.starts_with("salt/job/") && tag.ends_with("/new");
        self.0
            .lock()
            .unwrap()
            .iter()
            .filter(|event| is_new_job(&event.0))
            .map(|event| event.1.clone())
            .collect()
    }

    pub fn aes_rotations(&self) -> usize {
        self.events("key").iter().filter(|event| event["rotate_aes_key"] == true).count()
    }
}

fn next_body(stream: &mut BufReader<UnixStream>) -> Option<Vec<u8>> {
    if *stream.fill_buf().ok()?.first()? != BARE_FRAME {
        stream.read_exact(&mut [0; 4]).ok()?;
    }
    Some(rmpv::decode::read_value(stream).ok()?["body"].as_slice()?.to_vec())
}

fn parse(body: &[u8]) -> Option<(String, Value)> {
    let end = body.windows(2).position(|pair| pair == b"\n\n")?;
    let data = rmpv::decode::read_value(&mut &body[end + 2..]).ok()?;
    Some((String::from_utf8_lossy(&body[..end]).into_owned(), serde_json::to_value(data).ok()?))
}
