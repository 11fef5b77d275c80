//! What tells a machine from a copy of its disk.

use serde::{Deserialize, Serialize};

/// A mark that is `None` is not known, and shows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    /// The hardware UUID, as 32 digits in lower case.
    pub uuid: Option<String>,
    /// Empty where it has been cleared, so that each copy makes its own.
    pub machine_id: Option<String>,
    /// In lower case.
    pub host_name: Option<String>,
}

impl Marks {
    /// Each argument is as the system gives it, or `None` if it could not be read.
    pub fn new(uuid: Option<&str>, machine_id: Option<&str>, host_name: Option<&str>) -> Self {
        Self {
            uuid: uuid.and_then(parse_uuid),
            machine_id: machine_id.map(parse_machine_id),
            host_name: host_name.and_then(parse_host_name),
        }
    }

    /// Whether the UUID or the machine-id shows that `now` is another machine, or is about to be an image.
    pub fn is_other_machine(&self, now: &Self) -> bool {
        let has_other_uuid = match (&self.uuid, &now.uuid) {
            (Some(old), Some(new)) => old != new && in_other_byte_order(old).as_ref() != Some(new),
            _ => false,
        };
        let has_other_id = match (&self.machine_id, &now.machine_id) {
            (Some(old), Some(new)) => !old.is_empty() && old != new,
            _ => false,
        };
        has_other_uuid || has_other_id
    }

    pub fn has_other_host_name(&self, now: &Self) -> bool {
        let (Some(old), Some(new)) = (&self.host_name, &now.host_name) else { return false };
        // DHCP and cloud-init add and drop the domain.
        let is_short_for = |short: &str, full: &str| full.split('.').next() == Some(short);
        old != new && !is_short_for(old, new) && !is_short_for(new, old)
    }

    /// Adds the marks that were not known, unless they may be a copy's.
    pub fn complete_from(&mut self, now: &Self) {
        if self.is_other_machine(now) || self.has_other_host_name(now) {
            return;
        }
        if self.uuid.is_none() {
            self.uuid.clone_from(&now.uuid);
        }
        if self.machine_id.as_deref().is_none_or(str::is_empty) && now.machine_id.is_some() {
            self.machine_id.clone_from(&now.machine_id);
        }
        if self.host_name.is_none() {
            self.host_name.clone_from(&now.host_name);
        }
    }
}

/// Firmware that has no UUID gives all zeros, or all ones.
fn parse_uuid(text: &str) -> Option<String> {
    let bytes = hex::decode(text.trim().replace('-', "")).ok()?;
    let is_real = bytes.len() == 16 && bytes != [0; 16] && bytes != [0xff; 16];
    is_real.then(|| hex::encode(bytes))
}

/// A new version of the virtual hardware, or of the kernel, can reverse the first three groups.
fn in_other_byte_order(uuid: &str) -> Option<String> {
    let mut bytes = hex::decode(uuid).ok()?;
    for group in [0..4, 4..6, 6..8] {
        bytes.get_mut(group)?.reverse();
    }
    Some(hex::encode(bytes))
}

fn parse_machine_id(text: &str) -> String {
    match text.trim() {
        "uninitialized" => String::new(),
        id => id.to_lowercase(),
    }
}

/// Early in a boot the host has no name yet.
fn parse_host_name(text: &str) -> Option<String> {
    let name = text.trim().to_lowercase();
    let is_unset = matches!(name.as_str(), "" | "(none)" | "localhost" | "localhost.localdomain");
    (!is_unset).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "421F245C-7FA8-60FA-1122-334455667788\n";

    #[test]
    fn only_two_real_uuids_can_differ() {
        let old = Marks::new(Some(UUID), None, None);
        for (uuid, differs) in [
            (Some("421f245c-7fa8-60fa-1122-334455667788"), false),
            (Some("5C241F42-A87F-FA60-1122-334455667788"), false),
            (Some("421F245C-7FA8-60FA-1122-334455667789"), true),
            (Some("00000000-0000-0000-0000-000000000000"), false),
            (Some("FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF"), false),
            (Some("Not Settable"), false),
            (None, false),
        ] {
            assert_eq!(old.is_other_machine(&Marks::new(uuid, None, None)), differs, "{uuid:?}");
        }
    }

    #[test]
    fn a_machine_id_that_was_cleared_differs_and_one_that_is_first_set_does_not() {
        for (old, new, differs) in [
            (Some("aa\n"), Some("aa"), false),
            (Some("aa"), Some("bb"), true),
            (Some("aa"), Some(""), true),
            (Some("aa"), Some("uninitialized\n"), true),
            (Some("aa"), None, false),
            (Some("uninitialized"), Some("aa"), false),
            (None, Some("aa"), false),
        ] {
            let found = Marks::new(None, old, None).is_other_machine(&Marks::new(None, new, None));
            assert_eq!(found, differs, "{old:?} {new:?}");
        }
    }

    #[test]
    fn a_host_name_is_the_same_in_any_case_and_without_its_domain() {
        for (old, new, differs) in [
            ("web1", "WEB1", false),
            ("web1", "web1.example", false),
            ("web1.example", "web1", false),
            ("web1", "localhost", false),
            ("web1.east", "web1.west", true),
            ("web1", "web10", true),
        ] {
            let found =
                Marks::new(None, None, Some(old)).has_other_host_name(&Marks::new(None, None, Some(new)));
            assert_eq!(found, differs, "{old} {new}");
        }
    }

    #[test]
    fn unknown_marks_are_learnt_later_but_not_from_a_copy() {
        let early = Marks::new(None, Some(""), Some("web1"));
        let mut marks = early.clone();
        marks.complete_from(&Marks::new(Some(UUID), Some("bb"), Some("web2")));
        assert_eq!(marks, early);

        let whole = Marks::new(Some(UUID), Some("aa"), Some("web1"));
        marks.complete_from(&whole);
        assert_eq!(marks, whole);
    }
}
