//! Whether a change on an enrolled machine is an accident or a deliberate act. `docs/copies.md` has it in words.

/// What has become of the enrolled key in Salt's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Intact,
    /// It was removed a short while ago, and the agent has put it back.
    JustRestored,
    Removed,
    /// Damaged, or another key of any kind.
    Changed,
}

/// What has become of the enrolled id in Salt's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Id {
    Intact,
    /// `minion_id` has been removed, but Salt's config has the id too.
    FileRemoved,
    Removed,
    Changed,
}

/// What the marks show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Same,
    /// Only its name differs, and has for long.
    RenamedLongAgo,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Still the same minion. Whatever is missing or damaged is put back.
    Same,
    /// The same machine and key, with an id that an operator has given it.
    Renamed,
    /// A copy, or an image in the making. The agent forgets the key and the id.
    NewMinion,
    /// It looks like a new minion, but some of Salt's files cannot be seen. Nothing is forgotten or put back.
    Undecided,
}

pub fn decide(key: Key, id: Id, host: Host) -> Verdict {
    match (key, id, host) {
        // A whole copy cannot be told from a machine that has moved. The server reports two that run.
        (Key::Intact, Id::Intact | Id::FileRemoved, _) => Verdict::Same,
        (Key::Intact, Id::Removed, Host::Same) => Verdict::Same,
        // Removing `minion_id` is how a minion is made to take its host's new name.
        (Key::Intact, Id::Removed, Host::RenamedLongAgo | Host::Other) => Verdict::NewMinion,
        (Key::Intact, Id::Changed, Host::Same | Host::RenamedLongAgo) => Verdict::Renamed,
        (Key::Intact, Id::Changed, Host::Other) => Verdict::NewMinion,
        (Key::Removed | Key::Changed | Key::JustRestored, Id::Intact, Host::Same | Host::RenamedLongAgo) => {
            Verdict::Same
        }
        (Key::Removed | Key::Changed | Key::JustRestored, Id::Intact, Host::Other) => Verdict::NewMinion,
        (Key::Removed | Key::Changed | Key::JustRestored, Id::FileRemoved | Id::Removed | Id::Changed, _) => {
            Verdict::NewMinion
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{NewMinion, Renamed, Same};
    use super::*;

    #[test]
    fn each_story_has_its_verdict() {
        for (story, key, id, host, verdict) in [
            ("nothing has happened", Key::Intact, Id::Intact, Host::Same, Same),
            ("a whole copy, or a move", Key::Intact, Id::Intact, Host::Other, Same),
            ("a lost key", Key::Removed, Id::Intact, Host::Same, Same),
            ("an overwritten key", Key::Changed, Id::Intact, Host::Same, Same),
            ("a lost key, long after a rename", Key::Removed, Id::Intact, Host::RenamedLongAgo, Same),
            ("a repair", Key::JustRestored, Id::Intact, Host::Same, Same),
            ("a lost id", Key::Intact, Id::Removed, Host::Same, Same),
            ("an unused minion_id is tidied away", Key::Intact, Id::FileRemoved, Host::Other, Same),
            ("a rename", Key::Intact, Id::Changed, Host::Same, Renamed),
            ("the id follows the host name", Key::Intact, Id::Changed, Host::RenamedLongAgo, Renamed),
            ("Salt is to guess the new name", Key::Intact, Id::Removed, Host::RenamedLongAgo, NewMinion),
            ("a copy that is to guess its name", Key::Intact, Id::Removed, Host::Other, NewMinion),
            ("a copy that is renamed by hand", Key::Intact, Id::Changed, Host::Other, NewMinion),
            ("a copy without the key", Key::Removed, Id::Intact, Host::Other, NewMinion),
            ("a copy with its own key", Key::Changed, Id::Intact, Host::Other, NewMinion),
            ("a script for an image", Key::Removed, Id::Removed, Host::Same, NewMinion),
            ("that script, with the id in the config", Key::Removed, Id::FileRemoved, Host::Same, NewMinion),
            ("a slow script", Key::JustRestored, Id::Removed, Host::Same, NewMinion),
            (
                "a slow script that empties the machine-id",
                Key::JustRestored,
                Id::Intact,
                Host::Other,
                NewMinion,
            ),
            ("a new key and a new id", Key::Changed, Id::Changed, Host::Same, NewMinion),
        ] {
            assert_eq!(decide(key, id, host), verdict, "{story}");
        }
    }
}
