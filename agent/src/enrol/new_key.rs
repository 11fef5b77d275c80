//! The steps around the offer of a key: staging it before, and installing or discarding it after.

use saltward_base::{Result, cli, durable};
use saltward_salt::KeyPair;

use super::attempt::Attempt;
use crate::key_files::{KeyFiles, PREVIOUS, PRIVATE, PUBLIC};
use crate::restart;

impl Attempt<'_> {
    /// Writes everything for which there must be room once the master accepts `key`.
    pub(super) fn stage(&self, key: &KeyPair, on_disk: &KeyPair) -> Result<()> {
        let result = self.try_to_stage(key, on_disk);
        if result.is_err() {
            // What did fit would only leave the disk fuller.
            self.discard_staged();
        }
        result
    }

    fn try_to_stage(&self, key: &KeyPair, on_disk: &KeyPair) -> Result<()> {
        let files = KeyFiles(&self.salt);
        let old = self.enrolled.as_ref().unwrap_or(on_disk);
        if key.id() == on_disk.id() {
            files.sync();
        } else {
            self.check_id_can_be_written()?;
            files.stage(PRIVATE, key.private_pem()?.expose())?;
            files.stage(PREVIOUS, old.private_pem()?.expose())?;
        }
        // Even for the key on disk: the master will have it in the form in which it is sent.
        files.stage(PUBLIC, key.public().as_str())?;
        if key.id() != old.id() {
            self.locked.reserve_space()?;
            restart::make_lock_file(self.machine)?;
        }
        Ok(())
    }

    /// A new key is of no use to a minion that cannot be given the id that goes with it.
    fn check_id_can_be_written(&self) -> Result<()> {
        if self.salt.current_id()?.is_some_and(|id| id != self.id.as_str())
            && let Some(folder) = self.salt.own_file.ancestors().find(|path| path.is_dir())
        {
            durable::check_writable(folder)?;
        }
        Ok(())
    }

    /// For a key that the master has just accepted. Nothing else may get in the way of this.
    pub(super) fn install(&mut self, key: &KeyPair, on_disk: &KeyPair) -> Result<()> {
        self.is_accepted_now = true;
        let old = self.enrolled.as_ref().unwrap_or(on_disk);
        if key.id() != on_disk.id() || key.id() != old.id() {
            // Saved first: once the files are right, nothing would show that a restart is owed. If that fails,
            // the last save of this attempt has it, for which space is reserved.
            self.locked.state.restart_owed = true;
            self.locked.save().ok();
        }
        let files = KeyFiles(&self.salt);
        // The master archives the old public key. Restoring it there helps only if the private key still
        // exists. Only one is kept: an old private key is a risk as well as a safeguard.
        if key.id() != old.id()
            && let Err(failure) = files.put(PREVIOUS, old.private_pem()?.expose())
        {
            cli::warn(format_args!("the old key is not kept: {failure}"));
        }
        if key.id() == on_disk.id() { files.write_public(key) } else { files.install(key) }
    }

    /// Whether the key on disk was installed for the enrolled one, by this attempt or by one that was killed.
    pub(super) fn has_replaced_enrolled(&self, on_disk: &KeyPair) -> bool {
        let is_candidate =
            self.locked.state.candidate.as_ref().is_some_and(|it| it.id() == Some(on_disk.id()));
        self.is_accepted_now
            || (is_candidate && KeyFiles(&self.salt).previous().is_some_and(|it| self.is_enrolled_key(&it)))
    }

    pub(super) fn discard_staged(&self) {
        KeyFiles(&self.salt).discard_staged().unwrap_or_else(cli::warn);
        self.locked.release_space();
    }
}
