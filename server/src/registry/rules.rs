//! Operators' standing decisions.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};

use super::{Registry, Transaction};
use crate::model::Rule;

impl Registry {
    pub fn rules(&self, id: &MinionId) -> Result<Vec<Rule>> {
        self.values("SELECT kind, key_id FROM rules WHERE minion = ?1", &[id])
    }

    pub fn is_protected(&self, id: &MinionId) -> Result<bool> {
        Ok(self.rules(id)?.contains(&Rule::Protect))
    }

    pub fn protected_ids(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM rules WHERE kind = 'protect' ORDER BY minion", &[])
    }

    /// Every ban and decline.
    pub fn bars(&self) -> Result<Vec<(MinionId, Rule)>> {
        self.values("SELECT minion, kind, key_id FROM rules WHERE kind <> 'protect' ORDER BY minion", &[])
    }

    pub fn holders_of_banned_keys(&self) -> Result<Vec<MinionId>> {
        let banned = "SELECT key_id FROM rules WHERE kind = 'ban'";
        self.values(
            &format!("SELECT minion FROM incarnations WHERE key_id IN ({banned}) AND ending IS NULL"),
            &[],
        )
    }

    /// The id under which `key` was banned, if it was.
    pub fn key_banned_under(&self, key: KeyId) -> Result<Option<MinionId>> {
        self.value("SELECT minion FROM rules WHERE kind = 'ban' AND key_id = ?1", &[&key])
    }
}

impl Transaction<'_> {
    /// Adds or lifts a rule, and says whether that changed anything.
    pub fn set_rule(&self, id: &MinionId, rule: Rule, applies: bool) -> Result<bool> {
        let sql = if applies {
            "INSERT INTO rules (minion, kind, key_id) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM rules WHERE minion = ?1 AND kind = ?2 AND key_id = ?3"
        };
        let has_changed = self.changes(sql, &[id, &rule])?;
        if has_changed && rule == Rule::Protect {
            self.touch(id);
        }
        Ok(has_changed)
    }
}
