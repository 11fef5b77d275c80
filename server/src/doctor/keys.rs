//! Keys that are at odds with each other, under one id or under several.

use std::collections::BTreeMap;

use saltward_base::text::{first_few, shell_path};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{Folder, KeyFiles, KeyText};

use super::{Examination, delete};
use crate::policy::sharing::{self, Machine};

type Owners<'a> = BTreeMap<KeyId, Vec<&'a MinionId>>;

impl Examination<'_> {
    pub(super) fn compare(&mut self, keys: &BTreeMap<MinionId, KeyFiles>) {
        let (accepted, denied) = (owners(keys, Folder::Accepted), owners(keys, Folder::Denied));
        for (id, files) in keys {
            let denied_key = files.key(Folder::Denied).map(|key| key.id());
            let mut others =
                denied_key.iter().flat_map(|key| [accepted.get(key), denied.get(key)]).flatten().flatten();
            self.conflicts(id, files, others.any(|other| *other != id));
        }
        accepted.values().filter(|ids| ids.len() > 1).for_each(|ids| self.accepted_twice(ids));
        denied.values().filter(|ids| ids.len() > 1).for_each(|ids| self.denied_twice(ids));
        self.case_twins(keys);
        self.strays(keys, &accepted);
    }

    fn machines(&self, ids: &[&MinionId]) -> Vec<Machine> {
        ids.iter().map(|id| Machine::of(false, saltward_salt::is_proxy(self.salt, id))).collect()
    }

    fn conflicts(&mut self, id: &MinionId, files: &KeyFiles, denied_key_is_shared: bool) {
        let Some(accepted) = files.key(Folder::Accepted) else { return };
        if id.as_str().starts_with('.') {
            let message = format!("minions/{id} is a dot file: salt-key hides it, yet its key can sign in");
            self.find("dot-file", [id], message, self.store.command_to_remove(Folder::Accepted, id));
        }
        if let Some(denied) = files.key(Folder::Denied) {
            let (was, new, remove) =
                (self.short(accepted), self.short(denied), self.store.command_to_remove(Folder::Denied, id));
            let accept = format!(
                "{}  # if that machine is the right one; if not: {remove}",
                self.command_to_accept_denied(id, accepted)
            );
            let denial = format!("{id} is accepted with {was}, and a machine with {new} was denied");
            let (message, fix) = if denied.reads_the_same(accepted)
                || (!denied.is_plain() && denied.id() == accepted.id_when_shown())
            {
                (format!("{id} is accepted, and a denial of the same key, {was}, is left over"), remove)
            } else if !denied.is_plain() {
                (
                    format!(
                        "{id} is accepted with {was}, and text that is not exactly one public key was denied"
                    ),
                    remove,
                )
            } else if denied.id() == accepted.id() {
                (
                    format!(
                        "{id} was denied because it sends its accepted key in another form, and Salt compares text"
                    ),
                    accept,
                )
            } else if denied_key_is_shared && !sharing::are_proxies(&self.machines(&[id])) {
                (
                    denial + ", a key that another id has too",
                    format!("{remove}  # then give that machine a key of its own"),
                )
            } else {
                (denial, accept)
            };
            self.find("accepted-and-denied", [id], message, fix);
        }
        if files.has(Folder::Pending) {
            let message = format!("{id} is both accepted and pending, which locks it out on Salt 3008");
            let fix = self.store.command_to_remove(Folder::Pending, id);
            self.find("pending-shadows-accepted", [id], message, fix);
        }
    }

    /// It keeps the accepted key, outside `minions/`, where any file could sign in.
    fn command_to_accept_denied(&self, id: &MinionId, accepted: &KeyText) -> String {
        let copy = self.store.root().join(format!("replaced-{}.pub", self.short(accepted).replace(':', "")));
        let [copy, denied, accepted] =
            [copy, self.store.path(Folder::Denied, id), self.store.path(Folder::Accepted, id)]
                .map(|path| shell_path(&path));
        format!("cp -p {accepted} {copy} && mv {denied} {accepted}")
    }

    fn accepted_twice(&mut self, ids: &[&MinionId]) {
        let machines = self.machines(ids);
        if sharing::are_proxies(&machines) {
            return;
        }
        let unless = if machines.contains(&Machine::Minion) {
            ""
        } else {
            ", unless they are the proxies of one host"
        };
        let fix = format!(
            "{}  # for each copy{unless}. That cuts it off until it has a key of its own, for which minions of one host need a pki_dir each",
            delete(ids[1])
        );
        let message = format!("{} have one key, so each can sign in as any of them", first_few(ids));
        self.find("shared-key", ids.iter().copied(), message, fix);
    }

    fn denied_twice(&mut self, ids: &[&MinionId]) {
        if sharing::are_proxies(&self.machines(ids)) {
            return;
        }
        let message = format!(
            "{} were denied with one key, as when it is baked into an image. Whoever has that image has the key",
            first_few(ids)
        );
        let removals: Vec<_> =
            ids.iter().map(|id| self.store.command_to_remove(Folder::Denied, id)).collect();
        let fix = format!(
            "{}  # then on each machine: saltward-agent seal, and enrol it with a grant",
            removals.join("; ")
        );
        self.find("shared-key", ids.iter().copied(), message, fix);
    }

    fn case_twins(&mut self, keys: &BTreeMap<MinionId, KeyFiles>) {
        let mut by_folded_id: BTreeMap<String, Vec<&MinionId>> = BTreeMap::new();
        for (id, _) in
            keys.iter().filter(|(_, files)| files.has(Folder::Accepted) || files.has(Folder::Pending))
        {
            by_folded_id.entry(id.as_str().to_lowercase()).or_default().push(id);
        }
        for ids in by_folded_id.values().filter(|ids| ids.len() > 1) {
            let message = format!(
                "{} differ only in letter case, and Salt takes them for different minions",
                first_few(ids)
            );
            self.find(
                "case-collision",
                ids.clone(),
                message,
                format!("{}  # or whichever is stale", delete(ids[0])),
            );
        }
    }

    fn strays(&mut self, keys: &BTreeMap<MinionId, KeyFiles>, accepted: &Owners<'_>) {
        for (id, files) in keys.iter().filter(|(_, files)| !files.has(Folder::Accepted)) {
            let Some(key) = files.key(Folder::Pending) else { continue };
            let why = match accepted.get(&key.id()) {
                Some(ids) if sharing::may_be_another_proxy(id, &self.machines(ids)) => continue,
                Some(ids) => format!("its key is accepted as {}", first_few(ids)),
                None if sharing::is_stock_host_name(id) => "that is a name that images start with".into(),
                None => continue,
            };
            let message = format!("{id} is pending, but {why}: a minion started before its config landed");
            self.find("stray-hostname-key", [id], message, self.store.command_to_remove(Folder::Pending, id));
        }
    }
}

fn owners(keys: &BTreeMap<MinionId, KeyFiles>, folder: Folder) -> Owners<'_> {
    let mut owners = Owners::new();
    for (id, files) in keys {
        if let Some(key) = files.key(folder).filter(|key| key.has_key()) {
            owners.entry(key.id()).or_default().push(id);
        }
    }
    owners
}
