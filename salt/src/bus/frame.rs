//! The bus's framing: the msgpack map `{head, body}`, where the body is a tag, a blank line and msgpack data.

use std::io::{self, ErrorKind};

use rmpv::Value;

use crate::msgpack::Reader;

/// How much of a frame is read. The rest is passed over, since a minion can send an event of any size.
const MAX_READ_BYTES: usize = 1 << 20;

/// An event with a longer tag is passed over.
const MAX_TAG_BYTES: usize = 4096;

/// How many text fields of an event are kept, and how long the name or the text of one may be.
const MAX_FIELDS: usize = 64;
const MAX_FIELD_BYTES: usize = 64 * 1024;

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

/// What comes before a frame. It differs between releases, and between the two directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Bare,
    /// Its length, in four bytes.
    WithLength,
}

impl Framing {
    pub fn of(stream: &[u8]) -> Self {
        if stream.first() == Some(&FRAME_START) { Self::Bare } else { Self::WithLength }
    }

    #[must_use]
    pub fn other(self) -> Self {
        match self {
            Self::Bare => Self::WithLength,
            Self::WithLength => Self::Bare,
        }
    }
}

/// Splits a stream into events, in either framing.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    /// Where the next frame starts. That is past the buffer's end while the rest of a long one is passed over.
    start: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        let done = self.start.min(self.buffer.len());
        self.buffer.drain(..done);
        self.start -= done;
    }

    /// The next event, if it has arrived as far as it is read. After an error the stream is lost.
    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        loop {
            let unread = self.buffer.get(self.start..).unwrap_or_default();
            let visible = &unread[..unread.len().min(MAX_READ_BYTES)];
            let frame = match Frame::at_start_of(visible) {
                Ok(frame) => frame,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && visible.len() < MAX_READ_BYTES => {
                    return Ok(None);
                }
                Err(_) => {
                    let cause = "Salt's event bus sent something that is not a frame";
                    return Err(io::Error::new(ErrorKind::InvalidData, cause));
                }
            };
            self.start = self.start.saturating_add(frame.length);
            if let Some(event) = event_in(frame.body) {
                return Ok(Some(event));
            }
        }
    }
}

struct Frame<'a> {
    length: usize,
    /// As much of it as is read.
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    fn at_start_of(bytes: &'a [u8]) -> io::Result<Self> {
        let prefix = if Framing::of(bytes) == Framing::Bare { 0 } else { 4 };
        let mut reader = Reader(bytes.get(prefix..).unwrap_or_default());
        let entries = reader.map()?;
        if entries == 0 {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut body = [].as_slice();
        for entry in 1..=entries {
            if next_text(&mut reader)? != Some(b"body") {
                reader.skip()?;
                continue;
            }
            let length = next_length(&mut reader)?.unwrap_or(0);
            // Salt puts the body last, so its length tells where a frame ends that is too long to read.
            if entry == entries && length > reader.0.len() && bytes.len() == MAX_READ_BYTES {
                return Ok(Self {
                    length: length.saturating_add(bytes.len() - reader.0.len()),
                    body: reader.0,
                });
            }
            body = next_bytes(&mut reader, length)?;
        }
        Ok(Self { length: bytes.len() - reader.0.len(), body })
    }
}

/// The length of the next value. If that is no text, it is skipped.
fn next_length(reader: &mut Reader<&[u8]>) -> io::Result<Option<usize>> {
    reader.text_length()?.map(usize::try_from).transpose().map_err(io::Error::other)
}

fn next_bytes<'a>(reader: &mut Reader<&'a [u8]>, length: usize) -> io::Result<&'a [u8]> {
    reader.0.split_off(..length).ok_or_else(|| ErrorKind::UnexpectedEof.into())
}

/// The bytes of the next value. If that is no text, it is skipped.
fn next_text<'a>(reader: &mut Reader<&'a [u8]>) -> io::Result<Option<&'a [u8]>> {
    next_length(reader)?.map(|length| next_bytes(reader, length)).transpose()
}

/// A body that is cut short has the fields that come before the cut.
fn event_in(body: &[u8]) -> Option<Event> {
    let end_of_tag = body.windows(2).take(MAX_TAG_BYTES + 1).position(|pair| pair == b"\n\n")?;
    let mut reader = Reader(&body[end_of_tag + 2..]);
    let entries = reader.map().ok().filter(|&entries| entries > 0)?;
    let mut fields = Vec::new();
    for _ in 0..entries {
        let Ok(name) = next_text(&mut reader) else { break };
        let Ok(value) = next_text(&mut reader) else { break };
        if let (Some(name), Some(value)) = (name.and_then(short_text), value.and_then(short_text)) {
            fields.push((name.to_owned(), value.to_owned()));
        }
        if fields.len() == MAX_FIELDS {
            break;
        }
    }
    Some(Event { tag: String::from_utf8_lossy(&body[..end_of_tag]).into_owned(), fields })
}

fn short_text(bytes: &[u8]) -> Option<&str> {
    if bytes.len() <= MAX_FIELD_BYTES { str::from_utf8(bytes).ok() } else { None }
}

pub fn encode(tag: &str, data: &serde_json::Value, framing: Framing) -> io::Result<Vec<u8>> {
    let mut body = format!("{tag}\n\n").into_bytes();
    rmp_serde::encode::write_named(&mut body, data).map_err(io::Error::other)?;
    let mut frame = Vec::new();
    let map = Value::Map(vec![("head".into(), Value::Map(Vec::new())), ("body".into(), Value::Binary(body))]);
    rmpv::encode::write_value(&mut frame, &map)?;
    if framing == Framing::Bare {
        return Ok(frame);
    }
    let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
    Ok([&length.to_be_bytes(), frame.as_slice()].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn encode(tag: &str, data: &serde_json::Value) -> io::Result<Vec<u8>> {
        super::encode(tag, data, Framing::WithLength)
    }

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

    fn only_event(tag: &str, data: &serde_json::Value) -> Option<Event> {
        let mut decoder = Decoder::default();
        decoder.push(&encode(tag, data).unwrap());
        decoder.next_event().unwrap()
    }

    #[test]
    fn data_that_is_no_map_is_skipped_and_a_deep_value_costs_only_itself() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let frames = [json!("no map"), json!({"id": "x", "deep": deep}), json!({"id": "a"})];
        let stream = frames.map(|data| encode("tag", &data).unwrap()).concat();
        assert_eq!(ids_in(&stream, 4096), ["tag x", "tag a"]);
    }

    #[test]
    fn a_tag_and_the_fields_are_kept_up_to_their_limits() {
        let has_tag = |length| only_event(&"t".repeat(length), &json!({"id": "a"})).is_some();
        assert_eq!([MAX_TAG_BYTES, MAX_TAG_BYTES + 1].map(has_tag), [true, false]);

        let has = |name, data| only_event("tag", &data).unwrap().field(name).is_some();
        let has_text = |length| has("pub", json!({"pub": "k".repeat(length)}));
        assert_eq!([MAX_FIELD_BYTES, MAX_FIELD_BYTES + 1].map(has_text), [true, false]);

        let has_last = |count| {
            let names = (1..count).map(|number: usize| number.to_string()).chain(["last".into()]);
            has("last", names.map(|name| (name, "")).collect())
        };
        assert_eq!([MAX_FIELDS, MAX_FIELDS + 1].map(has_last), [true, false]);
    }

    #[test]
    fn a_field_is_read_only_if_it_ends_within_the_first_mebibyte() {
        let data = |padding: usize| json!({"a": "x".repeat(padding), "id": "web1"});
        let overhead = encode("tag", &data(100_000)).unwrap().len() - 100_000;
        let has_id = |length| only_event("tag", &data(length - overhead)).unwrap().field("id").is_some();
        assert_eq!([MAX_READ_BYTES, MAX_READ_BYTES + 1].map(has_id), [true, false]);
    }

    #[test]
    fn the_rest_of_a_long_frame_is_not_kept_and_the_next_is_found() {
        let long = json!({"id": "long", "return": "x".repeat(5 * MAX_READ_BYTES)});
        let stream = [long, json!({"id": "next"})].map(|data| encode("tag", &data).unwrap()).concat();
        for chunk in [4099, 65_536, stream.len()] {
            assert_eq!(ids_in(&stream, chunk), ["tag long", "tag next"]);
        }

        let mut decoder = Decoder::default();
        for bytes in stream.chunks(65_536) {
            decoder.push(bytes);
            while decoder.next_event().unwrap().is_some() {}
        }
        assert!(decoder.buffer.capacity() <= 2 * MAX_READ_BYTES);
    }

    #[test]
    fn a_stream_that_is_not_the_bus_is_an_error() {
        let mut decoder = Decoder::default();
        decoder.push(b"HTTP/1.1 400 Bad Request");
        assert!(decoder.next_event().is_err());
    }
}
