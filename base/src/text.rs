//! Reading text as people save it, and making untrusted text safe to show.

use std::borrow::Cow;
use std::fmt::Write;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use crate::{Failure, IoContext, Kind, Result};

/// The most bytes read from one file. No settings, token or key file comes near it.
const MOST_BYTES: u64 = 4 << 20;

/// Reads a text file, if there is one, without its byte-order mark and with LF line ends.
pub fn read(path: &Path) -> Result<Option<String>> {
    File::open(path).and_then(read_from).if_present("read", path)
}

/// The same for a file that an argument names, where `-` is stdin.
pub fn read_named(path: &Path) -> Result<Option<String>> {
    if path != Path::new("-") {
        return read(path);
    }
    if io::stdin().is_terminal() {
        crate::cli::note("Paste it, then press Enter and Ctrl-D.");
    }
    read_from(io::stdin()).or_cannot("read", Path::new("stdin")).map(Some)
}

/// What a message calls the file that such an argument names.
pub fn source_named(path: &Path) -> Cow<'_, str> {
    if path == Path::new("-") { "stdin".into() } else { path.to_string_lossy() }
}

/// For a file that someone has named, and that must exist.
pub fn no_such_file(kind: Kind, code: &'static str, path: &Path) -> Failure {
    kind.because(code, format_args!("{} does not exist", path.display())).next("Check that path.")
}

pub fn read_from(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 4 MiB"));
    }
    let text = decode(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Windows PowerShell redirects output as UTF-16. Other encodings matter only in comments.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units).into()
}

/// Whether `c` could move the cursor, hide text or reorder it.
pub fn is_treacherous(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// `text` on one line, safe for a terminal or a log.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_treacherous) {
        return text.into();
    }
    let escape = |c: char| if is_treacherous(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// The same, in at most `most` characters.
pub fn excerpt(text: &str, most: usize) -> String {
    let text = printable(text);
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        None => text.into_owned(),
    }
}

/// `text` as one word of a shell command that an operator can paste.
pub fn shell_word(text: &str) -> String {
    if !text.contains(is_treacherous)
        && let Ok(word) = shlex::try_quote(text)
    {
        return word.into_owned();
    }
    let mut word = String::from("$'");
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            word.push(byte.into());
        } else {
            write!(word, "\\x{byte:02x}").ok();
        }
    }
    word + "'"
}

pub fn shell_path(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}

/// The name that a plain enum value has in JSON, which is also its name in tables and logs.
pub fn name_of(value: &impl serde::Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

/// The enum value that [`name_of`] calls `name`.
pub fn named<T: serde::de::DeserializeOwned>(name: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(serde::de::value::StrDeserializer::new(name))
}

/// "1 key", "2 keys".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// What a file of one secret holds, without its blank lines, comments and quotes.
pub fn only_word(text: &str) -> Option<&str> {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let word = lines.next()?.trim_matches(['"', '\'']);
    let is_word = (1..=256).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_graphic());
    (is_word && lines.next().is_none()).then_some(word)
}

/// The first five with commas, and how many more there are.
pub fn first_few(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_saved_on_windows_read_like_clean_ones() {
        let utf16: Vec<u8> = "\u{feff}a\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [b"\xef\xbb\xbfa\r\nb".as_slice(), b"a\rb", &utf16] {
            assert_eq!(read_from(bytes).unwrap(), "a\nb");
        }
    }

    #[test]
    fn escapes_and_line_ends_cannot_reach_a_terminal() {
        assert_eq!(printable("a\n\x1b[2J\u{202e}é"), r"a\n\u{1b}[2J\u{202e}é");
    }

    #[test]
    fn a_shell_reads_a_word_back_unchanged() {
        for text in ["web1", "a b", "it's $(id)", "two\nlines'", "*", "é\u{202e}"] {
            let script = format!("printf %s {}", shell_word(text));
            let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, text.as_bytes());
        }
    }
}
