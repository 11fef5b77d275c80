//! The parser panics at a comma straight after a tag, so blanks go between them, and then out of values.

use std::ops::Range;

const SPACED_COMMA: &str = "\t \t,";

/// Where in the parser's input the blanks were put.
pub(super) struct SpacedCommas(Vec<u64>);

impl SpacedCommas {
    pub fn put_into(text: &str) -> (String, Self) {
        let (mut spaced, mut places, mut may_be_tag) = (String::with_capacity(text.len()), Vec::new(), false);
        for c in text.chars() {
            if c == ',' && may_be_tag {
                places.push(spaced.len() as u64);
                spaced.push_str(SPACED_COMMA);
            } else {
                spaced.push(c);
            }
            may_be_tag = c == '!' || (may_be_tag && c.is_ascii_graphic() && !matches!(c, ',' | '"'));
        }
        (spaced, Self(places))
    }

    /// `value` was read from those `bytes` of the input. `None` if it has both our blanks and the file's own.
    pub fn take_out_of(&self, value: &str, bytes: &Range<u64>) -> Option<String> {
        let before = |byte| self.0.partition_point(|&place| place < byte);
        match before(bytes.end).saturating_sub(before(bytes.start)) {
            0 => Some(value.to_owned()),
            ours => (value.matches(SPACED_COMMA).count() <= ours).then(|| value.replace(SPACED_COMMA, ",")),
        }
    }
}
