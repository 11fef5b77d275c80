//! Picking a few values out of a stream of msgpack, and passing over the rest.
//!
//! The libraries build or recurse into every value. This keeps nothing that it skips, so neither a long value nor
//! a deep one costs memory, or the values after it.

use std::io::{self, BufRead, ErrorKind, Read};

use rmp::Marker;

/// The start of a value.
enum Head {
    /// Python 2 wrote text as bytes, so both count.
    Text(u64),
    List(u64),
    Map(u64),
    /// Anything else, with how many bytes it has left.
    Other(u64),
}

pub struct Reader<R>(pub R);

impl<R: BufRead> Reader<R> {
    /// How many entries the next value has. If it is no map, it is skipped and has none.
    pub fn map(&mut self) -> io::Result<u64> {
        match self.head()? {
            Head::Map(entries) => Ok(entries),
            other => self.skip_rest(other).map(|()| 0),
        }
    }

    /// The same for a list.
    pub fn list(&mut self) -> io::Result<u64> {
        match self.head()? {
            Head::List(items) => Ok(items),
            other => self.skip_rest(other).map(|()| 0),
        }
    }

    /// The first `most` bytes of the next value. If it is no text, it is skipped and is empty.
    pub fn text(&mut self, most: u64) -> io::Result<String> {
        let mut bytes = Vec::new();
        if let Some(length) = self.text_length()? {
            let kept = self.0.by_ref().take(length.min(most)).read_to_end(&mut bytes)?;
            self.skip_bytes(length - kept as u64)?;
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The length of the next value, whose bytes then follow. If it is no text, it is skipped and has none.
    pub fn text_length(&mut self) -> io::Result<Option<u64>> {
        match self.head()? {
            Head::Text(length) => Ok(Some(length)),
            other => self.skip_rest(other).map(|()| None),
        }
    }

    pub fn skip(&mut self) -> io::Result<()> {
        let head = self.head()?;
        self.skip_rest(head)
    }

    fn skip_rest(&mut self, mut head: Head) -> io::Result<()> {
        let mut values_left = 0_u64;
        loop {
            match head {
                Head::Text(bytes) | Head::Other(bytes) => self.skip_bytes(bytes)?,
                Head::List(items) => values_left = values_left.saturating_add(items),
                Head::Map(entries) => values_left = values_left.saturating_add(2 * entries),
            }
            let Some(fewer) = values_left.checked_sub(1) else { return Ok(()) };
            (head, values_left) = (self.head()?, fewer);
        }
    }

    fn skip_bytes(&mut self, mut count: u64) -> io::Result<()> {
        while count > 0 {
            let some = count.min(self.0.fill_buf()?.len() as u64);
            if some == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.0.consume(some as usize);
            count -= some;
        }
        Ok(())
    }

    fn head(&mut self) -> io::Result<Head> {
        use Marker::*;
        Ok(match Marker::from_u8(self.number(1)? as u8) {
            FixStr(length) => Head::Text(length.into()),
            Str8 | Bin8 => Head::Text(self.number(1)?),
            Str16 | Bin16 => Head::Text(self.number(2)?),
            Str32 | Bin32 => Head::Text(self.number(4)?),
            FixArray(items) => Head::List(items.into()),
            Array16 => Head::List(self.number(2)?),
            Array32 => Head::List(self.number(4)?),
            FixMap(entries) => Head::Map(entries.into()),
            Map16 => Head::Map(self.number(2)?),
            Map32 => Head::Map(self.number(4)?),
            FixPos(_) | FixNeg(_) | Null | True | False => Head::Other(0),
            U8 | I8 => Head::Other(1),
            U16 | I16 => Head::Other(2),
            U32 | I32 | F32 => Head::Other(4),
            U64 | I64 | F64 => Head::Other(8),
            // An extension has a byte for its type.
            FixExt1 => Head::Other(1 + 1),
            FixExt2 => Head::Other(1 + 2),
            FixExt4 => Head::Other(1 + 4),
            FixExt8 => Head::Other(1 + 8),
            FixExt16 => Head::Other(1 + 16),
            Ext8 => Head::Other(1 + self.number(1)?),
            Ext16 => Head::Other(1 + self.number(2)?),
            Ext32 => Head::Other(1 + self.number(4)?),
            Reserved => return Err(ErrorKind::InvalidData.into()),
        })
    }

    fn number(&mut self, width: usize) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes[8 - width..]).map(|()| u64::from_be_bytes(bytes))
    }
}
