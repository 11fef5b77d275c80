//! Someone who knows every public key, and has the private half only of his own.
//!
//! Nothing here asks saltward's reader what a text holds, since that reader is what is being tested.

use proptest::prelude::*;
use saltward_salt::KeyText;

/// The base64 of a 2048-bit SPKI is this many characters, and then the base64 of its PKCS#1.
const SPKI_PREFIX: usize = 32;

/// A way to write one key.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Usual,
    Width(usize),
    Pkcs1,
    CrLf,
    Padded(usize),
    /// These two have the fingerprint of the usual form, but Salt does not take them for the same text.
    BlankLine,
    WrongLabel,
}

/// A text that has both the stranger's key and a known one.
#[derive(Clone, Copy, Debug)]
pub enum Forgery {
    /// Salt skips the damaged first block, which is the known key.
    AfterDash,
    /// It has the known key's fingerprint, and both keys in its first line.
    BothInFirstLine,
    /// It has the known key's fingerprint, and the stranger's key in its first line.
    OwnInFirstLine,
    OwnInLastLine,
    KnownThenOwn,
    OwnThenKnown,
    /// The stranger's key lies beyond what saltward reads of a file.
    AfterPadding,
}

#[derive(Clone, Copy, Debug)]
pub enum Text {
    Own(Form),
    Known(Form),
    Forged(Forgery),
}

pub const FORGERIES: [Forgery; 7] = [
    Forgery::AfterDash,
    Forgery::BothInFirstLine,
    Forgery::OwnInFirstLine,
    Forgery::OwnInLastLine,
    Forgery::KnownThenOwn,
    Forgery::OwnThenKnown,
    Forgery::AfterPadding,
];

pub const FORMS: [Form; 9] = [
    Form::Usual,
    Form::Width(76),
    Form::Width(400),
    Form::Pkcs1,
    Form::CrLf,
    Form::Padded(100),
    Form::Padded(7_000),
    Form::BlankLine,
    Form::WrongLabel,
];

pub fn texts() -> impl Strategy<Value = Text> {
    prop_oneof![
        1 => proptest::sample::select(&FORMS).prop_map(Text::Own),
        2 => proptest::sample::select(&FORMS).prop_map(Text::Known),
        4 => proptest::sample::select(&FORGERIES).prop_map(Text::Forged),
    ]
}

pub struct Stranger {
    pub key: KeyText,
}

impl Stranger {
    pub fn write(&self, text: Text, known: &KeyText) -> String {
        match text {
            Text::Own(form) => in_form(&self.key, form),
            Text::Known(form) => in_form(known, form),
            Text::Forged(forgery) => self.forge(forgery, known),
        }
    }

    fn forge(&self, forgery: Forgery, known: &KeyText) -> String {
        let known_lines = wrapped(&base64_of(known), 64);
        let known = known.as_str();
        let own = self.key.as_str();
        let known_line = known.replace('\n', "");
        let own_line = own.replace('\n', "");
        match forgery {
            Forgery::AfterDash => format!("-{known}{own}"),
            Forgery::BothInFirstLine => format!("-{known_line}{own_line}\n{known_lines}x"),
            Forgery::OwnInFirstLine => format!("{own_line}\n{known_lines}x"),
            Forgery::OwnInLastLine => format!("x\n{known_lines}{own_line}"),
            Forgery::KnownThenOwn => format!("{known}{own}"),
            Forgery::OwnThenKnown => format!("{own}{known}"),
            Forgery::AfterPadding => format!("{known}{}{own}", "\n".repeat(17_000)),
        }
    }

    /// Whether any loader could find his key in `text`.
    pub fn is_in(&self, text: &str) -> bool {
        String::from_iter(text.split_whitespace()).contains(&base64_of(&self.key)[SPKI_PREFIX..])
    }
}

fn in_form(key: &KeyText, form: Form) -> String {
    let base64 = base64_of(key);
    match form {
        Form::Usual => key.as_str().to_owned(),
        Form::Width(width) => block("PUBLIC KEY", &wrapped(&base64, width)),
        Form::Pkcs1 => block("RSA PUBLIC KEY", &wrapped(&base64[SPKI_PREFIX..], 64)),
        Form::CrLf => key.as_str().replace('\n', "\r\n"),
        Form::Padded(lines) => format!("\n \n{}{}", key.as_str(), " \n".repeat(lines)),
        Form::BlankLine => block("PUBLIC KEY", &format!("\n{}", wrapped(&base64, 64))),
        Form::WrongLabel => block("RSA PUBLIC KEY", &wrapped(&base64, 64)),
    }
}

fn base64_of(key: &KeyText) -> String {
    key.as_str().lines().filter(|line| !line.starts_with('-')).collect()
}

fn wrapped(base64: &str, width: usize) -> String {
    base64.as_bytes().chunks(width).flat_map(|line| [str::from_utf8(line).unwrap(), "\n"]).collect()
}

fn block(label: &str, lines: &str) -> String {
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
