//! What must hold of each parser for any input. `make fuzz` searches for one that breaks it, and
//! `make test` tries each file in `cases/`, which is where such an input is kept.

// The other crates' own files, since the modules are private there.
#[path = "../../agent/src/ssh/block.rs"]
mod block;
#[path = "../../salt/src/config/yaml/mod.rs"]
mod yaml;

use std::iter::repeat;
use std::net::IpAddr;
use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use saltward_proto::datagram::{Beat, Head, Leased, MOST_BYTES, Sealer, Verdict};
use saltward_proto::{KeyId, Token};
use saltward_salt::bus::Decoder;
use saltward_salt::{
    FingerprintPrefix, Form, Grains, HashType, KeyText, MAX_PLAIN_BYTES, PlainKey, UnambiguousKey,
};
use sha2::{Digest, Sha256};

/// A token that is read can be written and read again. The input is also tried as a token's
/// contents, since no search would get past the checksum.
pub fn token(input: &[u8]) {
    let body = BASE64.encode(input);
    let sealed = format!("sw1.{body}.{}", hex::encode(&Sha256::digest(&body)[..4]));
    for token in [String::from_utf8_lossy(input).parse::<Token>(), sealed.parse()].into_iter().flatten() {
        assert!(token.contact.is_usable());
        assert_eq!(token.encode().expose().parse(), Ok(token));
    }
}

/// Only a plain key has authority, and it is the same key wherever it is found, whatever its line ends.
pub fn key_text(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Some(found) = KeyText::found(&text) else {
        return assert!(PlainKey::parse(&text).is_err() && KeyText::shown(&text).is_none());
    };
    let shown = KeyText::shown(&text).unwrap();
    assert_eq!(shown.id(), found.id_when_shown());
    for key in [&found, &shown] {
        let fingerprint: FingerprintPrefix = key.fingerprint(HashType::Sha256).short().parse().unwrap();
        assert!(fingerprint.matches(key, HashType::Sha256));
        assert!(fingerprint.matches_start(key.fingerprint(HashType::Sha256).start()));
    }
    assert_eq!(UnambiguousKey::of(&found).is_none(), found.form() == Form::Ambiguous);
    assert_eq!(PlainKey::of(&shown), PlainKey::of(&found));
    if let Some(key) = PlainKey::of(&shown) {
        assert!(*key == found && text.is_ascii() && text.matches("-----").count() == 4);
        let unix = KeyText::shown(&text.replace("\r\n", "\n")).unwrap();
        assert!(unix.id() == key.id() && unix.reads_the_same(&key));
        assert_eq!(unix.fingerprint(HashType::Sha256), key.fingerprint(HashType::Sha256));
    } else {
        assert!(shown.as_str().len() <= MAX_PLAIN_BYTES && PlainKey::parse(&text).is_err());
    }
    if let Ok(key) = PlainKey::pasted(&text) {
        assert_eq!(PlainKey::pasted(&key.as_str().replace('\n', " ")), Ok(key));
    }
}

/// How the stream is cut into reads changes nothing.
pub fn event_frames(input: &[u8]) {
    let decode = |size: usize| {
        let (mut decoder, mut events) = (Decoder::default(), Vec::new());
        for chunk in input.chunks(size) {
            decoder.push(chunk);
            loop {
                match decoder.next_event() {
                    Ok(Some(event)) => events.push(event),
                    Ok(None) => break,
                    Err(_) => return events,
                }
            }
        }
        events
    };
    assert_eq!(decode(usize::MAX), decode(1 + input.len() % 61));
}

/// Writing a block twice changes nothing, and taking it out again leaves every other byte.
pub fn ssh_block(input: &[u8]) {
    let lines = ["ssh-ed25519 AAAA deploy@web1".to_owned()];
    let Ok(with) = block::replace(input, &lines) else { return };
    assert_eq!(block::replace(&with, &lines).as_ref(), Ok(&with));
    let (before, after) = (block::replace(input, &[]).unwrap(), block::replace(&with, &[]).unwrap());
    assert!(before == input || String::from_utf8_lossy(input).to_lowercase().contains("saltward"));
    assert!(after == before || after == [&before, b"\n".as_slice()].concat());
}

/// A config has the same options when it is saved on Windows.
pub fn salt_config(input: &[u8]) {
    let text = String::from_utf8_lossy(input).replace('\r', "");
    // As text, since a float may not equal itself.
    let options = |text: &str| format!("{:?}", yaml::load(text).ok());
    assert_eq!(options(&text), options(&text.replace('\n', "\r\n")));
    options(&String::from_utf8_lossy(input));
}

/// Whatever a minion has sent, its facts are short and safe to print, and both layouts give the same.
pub fn grains(input: &[u8]) {
    let grains = Grains::read(input);
    assert_eq!(Grains::read_beside_pillar(&*[b"\x82\xa6pillar\xc0\xa6grains", input].concat()), grains);
    Grains::read_beside_pillar(input);
    let Some(Grains { os, host_name, salt_version, addresses, .. }) = grains else { return };
    assert!(addresses.len() <= Grains::MOST_ADDRESSES);
    for text in [os, host_name, salt_version].into_iter().flatten() {
        assert!(text.chars().count() <= Grains::LONGEST_TEXT && !text.contains(char::is_control));
    }
}

/// No input passes for a datagram, and nor does a real one that the input has changed. A cookie gives back what went in.
pub fn datagram(input: &[u8]) {
    static SEALER: LazyLock<Sealer> = LazyLock::new(|| Sealer::new(&"-----BEGIN a key".to_owned().into()));
    let id = String::from_utf8_lossy(input).parse().or_else(|_| "web1".parse()).unwrap();
    let key = KeyId::of(input);
    let address = IpAddr::from(input.first_chunk::<16>().copied().unwrap_or_default()).to_canonical();
    let minion_runs = input.first().filter(|&&byte| byte > 0).map(|byte| byte % 2 == 0);
    let leased = Leased { id, key, run: key.start(), minion_runs, address, pulse: !key.start() };
    let (lease, head) = (SEALER.lease(&leased).unwrap(), Head { nonce: 1, turn: key.start() });
    let request = lease.beat(head);
    let beat = Beat::read(&request, &SEALER).unwrap();
    let answer = beat.answer(Verdict::Well, 2);
    assert!(beat.leased == leased && answer.len() < request.len() && request.len() <= MOST_BYTES);

    let changed = |real: &[u8]| -> Vec<u8> {
        real.iter().zip(input.iter().chain(repeat(&0))).map(|(a, b)| a ^ b).collect()
    };
    let spliced = |real: &[u8]| [&real[..input.len() % real.len()], input].concat();
    for datagram in [input.to_vec(), changed(&request), changed(&answer), spliced(&request), spliced(&answer)]
    {
        assert_eq!(Beat::read(&datagram, &SEALER).is_some(), datagram == request);
        assert_eq!(lease.read_answer(&datagram, head.nonce).is_some(), datagram == answer);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kept_case_passes() {
        type Target = fn(&[u8]);
        let targets: [(&str, Target); 7] = [
            ("token", super::token),
            ("key_text", super::key_text),
            ("event_frames", super::event_frames),
            ("ssh_block", super::ssh_block),
            ("salt_config", super::salt_config),
            ("grains", super::grains),
            ("datagram", super::datagram),
        ];
        for (name, target) in targets {
            let cases = std::fs::read_dir(format!("{}/cases/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            assert!(cases.map(|case| target(&std::fs::read(case.unwrap().path()).unwrap())).count() > 0);
        }
    }
}
