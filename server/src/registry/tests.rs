//! One suite for both engines.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use saltward_base::{Kind, Result};
use saltward_proto::{MinionId, Secret};
use saltward_salt::{Folder, KeyFiles, KeyStore, MasterConfig};
use saltward_tests::{Postgres, Sandbox};

use super::{Context, Mark, Registry, Touched, Transaction};
use crate::api::ReadLog;
use crate::model::tests::{ended, grant, id, incarnation, key};
use crate::model::{
    Ending, Event, Hold, Incarnation, ListenTime, Now, Publication, Rule, Share, Urgency, Work,
};

macro_rules! on_both_engines {
    ($($name:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $name() {
                let folder = tempfile::tempdir().unwrap();
                super::check(super::Registry::in_file(&folder.path().join("registry.db"), 1).unwrap(), super::$name).unwrap();
            })+
        }

        /// In one test, since they share a server that takes a while to start.
        #[test]
        fn postgres() {
            let Some(server) = Postgres::start(&Sandbox::default()) else { return };
            $(let database = server.create(stringify!($name)).parse().unwrap();
            check(Registry::in_postgres(&database, 1).unwrap(), $name).expect(stringify!($name));)+
        }
    };
}

on_both_engines![
    a_failed_transaction_leaves_nothing,
    a_transaction_returns_what_it_touched,
    a_newer_schema_is_refused,
    ids_are_text_and_sort_by_their_bytes,
    an_id_has_one_holder_and_keeps_its_history,
    work_adds_up_for_each_store,
    tokens_are_found_by_secret_and_end_with_their_parent,
    holds_rules_and_the_log_are_kept,
    ssh_keys_and_consul_claims_follow_the_incarnation,
    dead_rows_go_when_they_are_old,
    a_copy_is_whole,
];

impl Registry {
    pub fn count_rows(&self, table: &str) -> u64 {
        self.value(&format!("SELECT count(*) FROM {table}"), &[]).unwrap().unwrap()
    }
}

/// Outside a real transaction, so that each statement stands alone and may fail.
fn check(registry: Registry, test: fn(&mut Transaction) -> Result<()>) -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join("master"), format!("root_dir: {}\npki_dir: pki", root.path().display()))
        .unwrap();
    std::fs::create_dir_all(root.path().join("pki/minions")).unwrap();
    let salt = Arc::new(MasterConfig::load(root.path())?);
    let (store, (_, findings)) = (KeyStore::of(&salt)?, tokio::sync::watch::channel(Arc::default()));
    test(&mut Transaction::within(&mut Context::new(
        registry,
        (salt, store),
        Arc::default(),
        findings,
        false,
    )))
}

fn silent(incarnation: Incarnation) -> Incarnation {
    ended(incarnation, Ending::Silent)
}

fn a_failed_transaction_leaves_nothing(registry: &mut Transaction) -> Result<()> {
    let failure = || Err(Kind::Failed.because("test", ""));
    for (work, reaction) in [(failure(), Ok(())), (Ok(()), failure())] {
        let work = |tx: &mut Transaction| tx.save_incarnation(&incarnation("web1", 1)).and(work);
        let failed = Transaction::commit(registry, work, |tx, _| tx.set_mark(Mark::Paused).and(reaction));
        assert_eq!(failed.err().map(|failure| failure.code).as_deref(), Some("test"));
        assert_eq!((registry.mark(Mark::Paused)?, registry.has_incarnations()?), (None, false));
        assert!(registry.roster.members().is_empty());
    }
    Ok(())
}

fn a_transaction_returns_what_it_touched(registry: &mut Transaction) -> Result<()> {
    let work = |tx: &mut Transaction| {
        tx.save_incarnation(&incarnation("web1", 1))?;
        tx.set_rule(&id("web2"), Rule::Protect, true)?;
        tx.set_rule(&id("web3"), Rule::BanId, true)?;
        tx.log(Event::Banned, None, None, "by the work")
    };
    let react = |tx: &Transaction, touched: &Touched| {
        tx.log(Event::Moved, touched.ids.first(), None, "by a reaction")
    };
    let (first, second, touched) = Transaction::commit(registry, work, react)?;
    assert_eq!((first, second, touched.announcements.len()), (1, 2, 2));
    assert_eq!(Vec::from_iter(touched.ids), [id("web1"), id("web2")]);
    assert_eq!(registry.roster.get(&id("web1")).map(|member| member.key), Some(key(1).id()));
    Ok(())
}

fn a_newer_schema_is_refused(registry: &mut Transaction) -> Result<()> {
    registry.run("INSERT INTO migrations (version) VALUES (999)", &[])?;
    assert_eq!(registry.atomically(Registry::migrate).unwrap_err().code, "registry-too-new");
    Ok(())
}

fn ids_are_text_and_sort_by_their_bytes(registry: &mut Transaction) -> Result<()> {
    let names = ["$1", "'; --", "007", "7", "?1", "B", "a", "b", "É", "é"];
    for (number, name) in (1..).zip(names) {
        registry.save_incarnation(&incarnation(name, number))?;
        registry.owe(&id(name), Work::ACCEPT)?;
    }
    assert_eq!(registry.ids_with_work()?, names.map(id));
    assert_eq!((registry.case_twins(&id("b"))?, registry.case_twins(&id("é"))?), (vec![id("B")], vec![]));
    Ok(())
}

fn an_id_has_one_holder_and_keeps_its_history(registry: &mut Transaction) -> Result<()> {
    let (web1, first) = (id("web1"), incarnation("web1", 1));
    registry.save_incarnation(&first)?;
    assert!(registry.atomically(|_| registry.save_incarnation(&incarnation("web1", 2))).is_err());
    assert_eq!(
        registry.stored_holder(&web1)?.map(|holder| (holder.key, holder.life)),
        Some((key(1), first.life))
    );

    registry.save_incarnation(&silent(first))?;
    assert_eq!(registry.departed_since(Timestamp::MIN)?.len(), 1);
    registry.save_incarnation(&incarnation("web1", 2))?;
    assert_eq!(
        registry.history(&web1, 10)?.into_iter().map(|old| old.key).collect::<Vec<_>>(),
        [key(2), key(1)]
    );
    assert!(registry.departed_since(Timestamp::MIN)?.is_empty());
    assert!(registry.is_key_of_another_id(&id("web2"), key(1).id())?);
    assert!(!registry.is_key_of_another_id(&id("web1"), key(1).id())?);
    assert_eq!([1, 3, 3].map(|number| registry.archive(&web1, &key(number)).unwrap()), [false, true, false]);
    Ok(())
}

fn work_adds_up_for_each_store(registry: &mut Transaction) -> Result<()> {
    let (web1, urgent) = (id("web1"), Work { rotation: Urgency::AtOnce, ..Work::reject(true) });
    registry.owe(&web1, urgent)?;
    registry.owe(&web1, Work { rejected: Some(false), ..Work::ACCEPT })?;
    registry.owe_to(5, &web1, urgent)?;
    assert_eq!(
        registry.work(&web1)?,
        Some(Work { rotation: Urgency::AtOnce, rejected: Some(false), ..Work::ACCEPT })
    );
    registry.finish_work(&web1)?;
    assert_eq!(
        (registry.work(&web1)?, registry.work_in(5, &web1)?, registry.count_work(5)?),
        (None, Some(urgent), 1)
    );

    let mut files = KeyFiles::default();
    files.insert(Folder::Accepted, Some(key(1)));
    files.insert(Folder::Pending, None);
    registry.save_seen(&web1, &files)?;
    assert_eq!(
        (
            registry.seen(&web1)?,
            registry.seen_unaccepted()?.into_iter().map(|it| (it.minion, it.folder, it.key)).collect()
        ),
        (files, vec![(web1, Folder::Pending, None)])
    );
    Ok(())
}

fn tokens_are_found_by_secret_and_end_with_their_parent(registry: &mut Transaction) -> Result<()> {
    for token in
        [grant("parent", 1, None), grant("used", 2, Some("parent")), grant("unused", 3, Some("parent"))]
    {
        registry.add_token(&token, &Secret::from(token.id.clone()))?;
    }
    registry.spend_token("used")?;
    registry.revoke_token("parent")?;
    assert_eq!(registry.tokens()?.iter().map(|token| token.revoked).collect::<Vec<_>>(), [true; 3]);
    assert_eq!(registry.token_for(&"used".to_owned().into())?.map(|token| token.uses), Some(1));
    Ok(())
}

fn holds_rules_and_the_log_are_kept(registry: &mut Transaction) -> Result<()> {
    let web1 = id("web1");
    for number in 1..=7 {
        let at = ListenTime(number);
        registry.save_hold(&Hold::new(
            &web1,
            key(number as usize),
            String::new(),
            Now { listened: at, ..Now::default() },
        ))?;
        registry.log(Event::Held, Some(&web1), None, "\0")?;
    }
    let counts = registry.count_holds(&web1, "nobody")?;
    assert_eq!((counts.own, counts.for_id, counts.all), (0, 7, 7));
    registry.expire_holds(ListenTime(4))?;
    registry.trim_log()?;
    assert_eq!(
        registry.holds(&web1)?.into_iter().map(|hold| hold.key).collect::<Vec<_>>(),
        [4, 5, 6, 7].map(key)
    );
    assert_eq!(
        (
            registry.last_seq()?,
            registry.search_log(
                &ReadLog { id: Some(web1.clone()), after: 2, ..ReadLog::default() },
                None,
                Now::default(),
                3
            )?[0]
                .seq,
            registry.recent_log(&web1, 2)?.len()
        ),
        (7, 3, 2)
    );

    let ban = Rule::BanKey(key(1).id());
    assert_eq!([true, true].map(|applies| registry.set_rule(&web1, ban, applies).unwrap()), [true, false]);
    assert_eq!((registry.rules(&web1)?, registry.key_banned_under(key(1).id())?), (vec![ban], Some(web1)));
    Ok(())
}

fn ssh_keys_and_consul_claims_follow_the_incarnation(registry: &mut Transaction) -> Result<()> {
    let (web1, source) = (id("web1"), "192.0.2.1".parse().unwrap());
    registry.save_incarnation(&incarnation("web1", 1))?;
    let publication = Publication { keys: Default::default(), source: Some(source), source_is_own: true };
    registry.save_publication("i1", &publication)?;
    assert_eq!(
        (registry.publication("i1")?, registry.publishers_at(source)?),
        (Some(publication), vec![web1.clone()])
    );
    assert_eq!((registry.sources_of(&web1)?, registry.publishers()?), (vec![source], vec![web1.clone()]));
    registry.save_share(&Share {
        pool: Default::default(),
        id: web1.clone(),
        key: key(1).id(),
        stamp: 5,
        member: None,
    })?;
    assert_eq!(
        (registry.last_stamp()?, registry.shares_after(4)?.len(), registry.trusted_shares(&web1)?.len()),
        (5, 1, 0)
    );

    let accessor = "0f5d2c1e-8b1a-4c7e-9d3f-2a6b4e8c0d11".parse().unwrap();
    registry.add_consul_claim(
        "i0",
        &saltward_consul::LoginToken { accessor, auth_method: "k8s".into() },
        1,
    )?;
    registry.hand_over_consul_claims("i0", "i1")?;
    assert_eq!((registry.claimed_consul_tokens()?.len(), registry.owed_consul_tokens()?.len()), (1, 0));
    registry.save_incarnation(&silent(incarnation("web1", 1)))?;
    registry.now.listened = ListenTime(3);
    registry.release_consul_claims(&web1)?;
    let owed = registry.owed_consul_tokens()?;
    assert_eq!((&owed[0].minion, owed[0].since), (&web1, ListenTime(3)));
    registry.forget_consul_token(&owed[0].accessor)?;
    assert!(registry.consul_claims("i1")?.is_empty());
    Ok(())
}

fn dead_rows_go_when_they_are_old(registry: &mut Transaction) -> Result<()> {
    let (web1, epoch) = (id("web1"), Now::default());
    registry.add_token(&grant("spent", 1, None), &Secret::random())?;
    registry.save_incarnation(&incarnation("web1", 1))?;
    registry.save_publication(
        "i1",
        &Publication { keys: Default::default(), source: None, source_is_own: false },
    )?;
    registry.save_incarnation(&silent(incarnation("web1", 1)))?;
    for stamp in [1, 2] {
        let key = key(stamp as usize).id();
        registry.save_share(&Share {
            pool: Default::default(),
            id: web1.clone(),
            key,
            stamp,
            member: None,
        })?;
    }
    for (cutoff, left) in [(epoch, [1, 1, 2]), (epoch.after(Duration::from_secs(1)), [0, 0, 1])] {
        assert_eq!(registry.forget_dead_tokens("", 5, cutoff)?.as_deref(), Some("spent"));
        registry.forget_old_ssh_rows(cutoff.wall, 5)?;
        assert_eq!(["tokens", "ssh_keys", "ssh_shares"].map(|table| registry.count_rows(table)), left);
    }
    assert_eq!(registry.ssh_horizons()?, [(Default::default(), 1)]);

    registry.run("INSERT INTO changes (minion, revision) VALUES ('old', 1), ('kept', 2)", &[])?;
    registry.write_mark(Mark::Revision, Some(ListenTime(super::REVISIONS_KEPT + 2)))?;
    registry.forget_old_changes(5)?;
    assert_eq!(registry.changed_since(0)?, [id("kept")]);
    Ok(())
}

fn a_copy_is_whole(registry: &mut Transaction) -> Result<()> {
    let ids: Vec<MinionId> = (0..1500).map(|number| id(&format!("web{number:04}"))).collect();
    registry
        .atomically(|_| ids.iter().try_for_each(|id| registry.set_rule(id, Rule::Protect, true).map(drop)))?;
    let folder = tempfile::tempdir().unwrap();
    let copy = Registry::in_file(&folder.path().join("copy.db"), 1)?;
    registry.copy_into(&copy)?;
    assert_eq!(copy.protected_ids()?, ids);
    Ok(())
}
