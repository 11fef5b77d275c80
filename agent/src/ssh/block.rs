//! saltward's block in a file that others write too. Every byte outside it is left alone.

use saltward_proto::ssh::SshKey;

const BEGIN: &str = "# BEGIN saltward: the lines down to END are rewritten";
const END: &str = "# END saltward";

/// `file` with exactly `lines` in its block. With no lines it has no block.
pub fn replace(file: &[u8], lines: &[String]) -> Result<Vec<u8>, String> {
    let (before, after) = match find(file)? {
        Some((start, end)) => (&file[..start], &file[end..]),
        // At the end, so that the owner's own line for a key, with its restrictions, is met first.
        None => (file, &[][..]),
    };
    let mut new = before.to_vec();
    if !lines.is_empty() {
        let is_mid_line = new.last().is_some_and(|&byte| byte != b'\n') && new != "\u{feff}".as_bytes();
        new.extend(is_mid_line.then_some(b'\n'));
        for line in [BEGIN].into_iter().chain(lines.iter().map(String::as_str)).chain([END]) {
            new.extend(line.bytes().chain([b'\n']));
        }
    }
    new.extend(after);
    // An editor that saves CRLF has changed nothing that matters.
    let words = |bytes: &[u8]| bytes.iter().copied().filter(|&byte| byte != b'\r').collect::<Vec<_>>();
    Ok(if words(&new) == words(file) { file.to_vec() } else { new })
}

/// Where the block starts and ends, markers included.
fn find(file: &[u8]) -> Result<Option<(usize, usize)>, String> {
    let (mut start, mut end, mut offset) = (None, None, 0);
    for (number, bytes) in (1..).zip(file.split_inclusive(|&byte| byte == b'\n')) {
        let text = String::from_utf8_lossy(bytes);
        let mark = if offset == 0 && text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        match (text[mark..].trim(), start, end) {
            (BEGIN, None, None) => start = Some(offset + mark),
            (END, Some(_), None) => end = Some(offset + bytes.len()),
            (line, ..) if resembles_a_marker(line) && !is_only_a_key(line) => {
                return Err(format!("line {number} is a damaged or misplaced saltward marker"));
            }
            _ => {}
        }
        offset += bytes.len();
    }
    match (start, end) {
        (Some(_), None) => Err(format!("its saltward block has no \"{END}\" line")),
        _ => Ok(start.zip(end)),
    }
}

fn resembles_a_marker(line: &str) -> bool {
    let words: Vec<_> =
        line.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let is_edge = |word: &str| {
        ["BEGIN", "END"].iter().any(|edge| word.ends_with(edge) || word.eq_ignore_ascii_case(edge))
    };
    words.windows(2).any(|pair| is_edge(pair[0]) && pair[1].eq_ignore_ascii_case("saltward"))
}

/// A key's names and comment can read like a marker, as `back-end.saltward.example` does.
fn is_only_a_key(line: &str) -> bool {
    let fields: Vec<_> = line.split_whitespace().collect();
    !line.contains('#') && fields.windows(2).any(|pair| pair.join(" ").parse::<SshKey>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(file: &[u8], lines: &[&str]) -> Result<Vec<u8>, String> {
        replace(file, &lines.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn every_byte_outside_the_block_stays() {
        let (before, after) =
            (b"\xef\xbb\xbfown\r\n\n \xff # saltward\n".as_slice(), b"\nlast\xfe".as_slice());
        let file = |middle: &str| [before, middle.as_bytes(), after].concat();
        let old = file(&format!("{BEGIN}\r\nold\r\n{END} \r\n"));
        assert_eq!(replaced(&old, &["new"]).unwrap(), file(&format!("{BEGIN}\nnew\n{END}\n")));
        assert_eq!(replaced(&old, &[]).unwrap(), file(""));
    }

    #[test]
    fn a_first_block_starts_on_a_line_of_its_own() {
        assert_eq!(replaced(b"own", &["new"]).unwrap(), format!("own\n{BEGIN}\nnew\n{END}\n").as_bytes());
        assert_eq!(replaced(b"own", &[]).unwrap(), b"own");
    }

    #[test]
    fn a_block_saved_on_windows_is_unchanged() {
        let file = format!("\u{feff}{BEGIN}\r\nkey\r\n{END}\r\n");
        assert_eq!(replaced(file.as_bytes(), &["key"]).unwrap(), file.as_bytes());
    }

    #[test]
    fn a_key_is_not_a_marker_whatever_its_names() {
        let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";
        let (host, user) = (format!("begin.saltward {key}"), format!("{key} deploy@end-saltward"));
        let own = format!("no-pty {key} back end saltward\n");
        let file = replaced(own.as_bytes(), &[&host, &user]).unwrap();
        assert_eq!(replaced(&file, &[]).unwrap(), own.as_bytes());
        assert!(replaced(format!("{user}{END}\n").as_bytes(), &[]).is_err());
    }

    #[test]
    fn a_damaged_marker_is_an_error() {
        let block = format!("{BEGIN}\nkey\n{END}\n");
        for file in [
            format!("{BEGIN}\nkey\nown\n"),
            format!("key\n{END}\n"),
            format!("{END}\n{BEGIN}\n"),
            block.repeat(2),
            format!("own{block}"),
            block.replace("rewritten", "rewr"),
            block.replace("# ", ""),
            block.to_lowercase(),
        ] {
            assert!(replaced(file.as_bytes(), &["new"]).is_err(), "{file}");
        }
    }
}
