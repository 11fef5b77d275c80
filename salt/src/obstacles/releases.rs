//! Which releases of Salt an obstacle stops.
//!
//! A master does not tell a minion why it fails, and an obstacle that follows acceptance shows only to an accepted key.
//! So this is the one thing here that cannot be observed, and is taken from Salt's source.

use crate::Release;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Releases {
    All,
    Before3008,
    Since3008,
    /// Those that keep a session key for each minion in the cache.
    WithSessions,
    /// Those that use an empty session file as it is.
    TrustingSessions,
    /// Those that resolve the path of the accepted key for each request.
    ResolvingAccepted,
    /// Those that resolve all four paths of an id at a sign-in.
    ResolvingAll,
    /// Those that refuse an accepted key that is a link out of its folder.
    RefusingLinksOut,
    /// Those that fail in writing a lost `master.pub` again.
    NeedingPublicKey,
    /// Those that have `key_type`.
    WithKeyTypes,
}

impl Releases {
    pub fn contains(self, release: Release) -> bool {
        let is_since = |series, patch| release.series == series && release.patch >= patch;
        match self {
            Self::All => true,
            Self::Before3008 => release < Release::new(3008, 0),
            Self::Since3008 => release >= Release::new(3008, 0),
            Self::WithSessions => is_since(3006, 12) || release >= Release::new(3007, 4),
            Self::TrustingSessions => Self::WithSessions.contains(release) && release < Release::new(3008, 7),
            Self::ResolvingAccepted => {
                is_since(3006, 13) || (Release::new(3007, 5)..Release::new(3008, 7)).contains(&release)
            }
            Self::ResolvingAll => (Release::new(3008, 0)..Release::new(3008, 7)).contains(&release),
            Self::RefusingLinksOut => is_since(3006, 13) || release >= Release::new(3007, 5),
            Self::NeedingPublicKey => is_since(3006, 9) || is_since(3007, 3),
            Self::WithKeyTypes => release >= Release::new(3008, 7),
        }
    }

    /// Completes "on …".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::All => "any Salt",
            Self::Before3008 => "Salt 3006 and 3007",
            Self::Since3008 => "Salt 3008",
            Self::WithSessions => "Salt from 3006.12 and 3007.4",
            Self::TrustingSessions => "Salt from 3006.12 and 3007.4, up to 3008.6",
            Self::ResolvingAccepted => "Salt from 3006.13 and 3007.5, up to 3008.6",
            Self::ResolvingAll => "Salt 3008.0 to 3008.6",
            Self::RefusingLinksOut => "Salt from 3006.13 and 3007.5",
            Self::NeedingPublicKey => "Salt 3006 from 3006.9, and 3007 from 3007.3",
            Self::WithKeyTypes => "Salt from 3008.7",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_series_began_to_resolve_links_at_a_release_of_its_own() {
        let resolves = |(series, patch)| Releases::ResolvingAccepted.contains(Release::new(series, patch));
        assert_eq!([(3006, 13), (3007, 5), (3008, 0), (3008, 6)].map(resolves), [true; 4]);
        assert_eq!([(3006, 12), (3007, 4), (3008, 7), (3009, 0)].map(resolves), [false; 4]);
    }
}
