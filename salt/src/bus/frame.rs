//! The bus's framing: the msgpack map `{head, body}`, where the body is a tag, a blank line and msgpack data.

use std::io::{self, ErrorKind};

use rmpv::{Value, ValueRef};

/// The largest frame that is buffered. Salt itself trims events to 1 MiB unless told otherwise.
const MOST_FRAME_BYTES: usize = 64 << 20;

/// How deep event data may nest. Minions choose it, and the parser recurses.
const DEEPEST: usize = 128;

/// The first byte of a map of two entries. No length that Salt sends begins with it.
const FRAME_START: u8 = 0x82;

/// An event's tag and the text fields at the top of its data, which is all that saltward reads.
///
/// Any accepted minion can send any event, so none is proof of anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub tag: String,
    fields: Vec<(String, String)>,
}

impl Event {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// Splits a stream into events. Only 3006 puts a length before each frame.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    start: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole event, if one has arrived. After an error the stream is lost.
    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        loop {
            let unread = &self.buffer[self.start..];
            let skip = if unread.first() == Some(&FRAME_START) { 0 } else { 4 };
            let mut rest = unread.get(skip..).unwrap_or_default();
            let frame = match rmpv::decode::read_value_ref_with_max_depth(&mut rest, DEEPEST) {
                Ok(frame @ ValueRef::Map(_)) => frame,
                Err(error)
                    if error.kind() == ErrorKind::UnexpectedEof && unread.len() <= MOST_FRAME_BYTES =>
                {
                    return Ok(None);
                }
                _ => {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        "Salt's event bus sent something that is not a frame",
                    ));
                }
            };
            let event = event_in(&frame);
            self.start = self.buffer.len() - rest.len();
            if event.is_some() {
                return Ok(event);
            }
        }
    }
}

fn bytes_of<'a>(value: &'a ValueRef<'_>) -> Option<&'a [u8]> {
    match value {
        ValueRef::Binary(bytes) => Some(bytes),
        ValueRef::String(text) => Some(text.as_bytes()),
        _ => None,
    }
}

fn event_in(frame: &ValueRef<'_>) -> Option<Event> {
    let ValueRef::Map(entries) = frame else { return None };
    let body = bytes_of(&entries.iter().find(|(key, _)| bytes_of(key) == Some(b"body"))?.1)?;
    let end_of_tag = body.windows(2).position(|pair| pair == b"\n\n")?;
    let data = rmpv::decode::read_value_ref_with_max_depth(&mut &body[end_of_tag + 2..], DEEPEST).ok()?;
    let ValueRef::Map(data) = data else { return None };
    let text = |value| String::from_utf8(bytes_of(value)?.to_vec()).ok();
    let fields = data.iter().filter_map(|(key, value)| text(key).zip(text(value))).collect();
    Some(Event { tag: String::from_utf8_lossy(&body[..end_of_tag]).into_owned(), fields })
}

/// A frame for publishing, with the length that every version demands there.
pub fn encode(tag: &str, data: &serde_json::Value) -> io::Result<Vec<u8>> {
    let mut body = format!("{tag}\n\n").into_bytes();
    rmp_serde::encode::write_named(&mut body, data).map_err(io::Error::other)?;
    let mut frame = Vec::new();
    let map = Value::Map(vec![("head".into(), Value::Map(Vec::new())), ("body".into(), Value::Binary(body))]);
    rmpv::encode::write_value(&mut frame, &map)?;
    let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
    Ok([&length.to_be_bytes(), frame.as_slice()].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ids_in(stream: &[u8], chunk: usize) -> Vec<String> {
        let (mut decoder, mut ids) = (Decoder::default(), Vec::new());
        for bytes in stream.chunks(chunk) {
            decoder.push(bytes);
            while let Some(event) = decoder.next_event().unwrap() {
                ids.push(format!("{} {}", event.tag, event.field("id").unwrap()));
            }
        }
        ids
    }

    #[test]
    fn both_framings_are_read_however_they_are_cut() {
        let frames = ["a", "b"].map(|id| encode("tag", &json!({"id": id, "n": [1]})).unwrap());
        for stream in [frames.concat(), frames.each_ref().map(|frame| &frame[4..]).concat()] {
            for chunk in 1..stream.len() {
                assert_eq!(ids_in(&stream, chunk), ["tag a", "tag b"]);
            }
        }
    }

    #[test]
    fn an_event_that_makes_no_sense_is_skipped() {
        let deep = (0..DEEPEST).fold(json!(1), |inner, _| json!([inner]));
        let frames = [json!("no map"), json!({"id": "x", "deep": deep}), json!({"id": "a"})];
        assert_eq!(ids_in(&frames.map(|data| encode("tag", &data).unwrap()).concat(), 4096), ["tag a"]);
    }

    #[test]
    fn a_stream_that_is_not_the_bus_is_an_error() {
        let mut decoder = Decoder::default();
        decoder.push(b"HTTP/1.1 400 Bad Request");
        assert!(decoder.next_event().is_err());
    }
}
