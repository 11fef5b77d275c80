//! Whether an attempt makes a new key, and of which kind.

use saltward_base::Result;
use saltward_proto::messages::Terms;
use saltward_salt::{KeyKind, KeyPair, KeyText};

use super::Purpose;
use super::attempt::Attempt;
use crate::client::Client;
use crate::key_files::KeyFiles;
use crate::{key_kind, restart, sign_in};

impl Attempt<'_> {
    /// The key for a minion whose own is missing or damaged: the enrolled one, unless it is time for another kind.
    pub(super) fn key_for_empty_folder(&self) -> Result<KeyPair> {
        if let Some(enrolled) = &self.enrolled
            && (key_kind::suits(&self.salt, enrolled.kind())
                || self.may_still_run_with(enrolled.kind())
                || key_kind::to_make(&self.salt)? == enrolled.kind())
        {
            return Ok(enrolled.clone());
        }
        KeyPair::generate_kind(key_kind::to_make(&self.salt)?, self.salt.key_bits)
    }

    /// A minion that has run since before `key_type` changed needs its old key until the master changes too, since
    /// it reads the file at each sign-in.
    fn may_still_run_with(&self, kind: KeyKind) -> bool {
        self.purpose != Purpose::Gate && key_kind::cached_masters(&self.salt) == Some(kind)
    }

    /// The kind of key to offer in place of the one on disk. `None` if that one stays.
    pub(super) async fn next_kind(&self, on_disk: &KeyPair) -> Result<Option<KeyKind>> {
        if self.purpose == Purpose::Rotate {
            return self.kind_for_rotation(on_disk).await.map(Some);
        }
        let own = on_disk.kind();
        let is_as_named = KeyKind::named(self.salt.sign_in.crypto.key_type()) == Some(own);
        if !self.is_enrolled_key(on_disk) || (is_as_named && !self.is_kind_due()) {
            return Ok(None);
        }
        let terms = self.terms_for_enrolled_key().await?;
        let Some(kind) = key_kind::due(&self.salt, own, self.masters_kind(&terms)) else { return Ok(None) };
        match self.check_key_may_change(&terms).await {
            Ok(()) => Ok(Some(kind)),
            // The master's new key is installed first, and the check may pass after that.
            Err(_) if key_kind::cached_masters(&self.salt) != Some(kind) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// For a key that the server refuses for its kind. One that has never worked was only a guess, if Salt could
    /// not be asked.
    pub(super) fn may_offer_rsa_for(&self, refused: &KeyPair) -> bool {
        refused.kind() != KeyKind::Rsa
            && self.enrolled.is_none()
            && !KeyFiles(&self.salt).has_signed_in()
            && key_kind::beside_master(&self.salt, Some(KeyKind::Rsa)) == Ok(KeyKind::Rsa)
    }

    pub(super) fn is_kind_due(&self) -> bool {
        key_kind::is_change_due(&self.salt, &self.locked.state)
    }

    async fn kind_for_rotation(&self, on_disk: &KeyPair) -> Result<KeyKind> {
        restart::check_possible(self.machine)?;
        let terms = self.terms_for_enrolled_key().await?;
        self.check_key_may_change(&terms).await?;
        let masters = self.masters_kind(&terms);
        let kind = key_kind::wanted(&self.salt)?;
        // The running minion still works with its old config. After the restart, no key would let it in.
        if kind != on_disk.kind() && masters != Some(kind) {
            return Err(key_kind::unsuited(on_disk.kind(), kind));
        }
        Ok(kind)
    }

    async fn terms_for_enrolled_key(&self) -> Result<Terms> {
        let client = Client::new(&self.contact, self.enrolled.as_ref())?;
        let terms = match sign_in::request_terms(&client, &self.id, None).await {
            // Continue: the enrolment request that follows gets the server's decision, and its reason.
            Err(failure) if failure.code == "not-enrolled" => None,
            terms => terms?,
        };
        Ok(terms.unwrap_or_else(|| Terms::assumed(None, &self.contact)))
    }

    pub(super) fn masters_kind(&self, terms: &Terms) -> Option<KeyKind> {
        match terms.public_key.as_deref().and_then(KeyText::found) {
            Some(key) => key.kind(),
            None => key_kind::cached_masters(&self.salt),
        }
    }
}
