//! Short contested histories, in which each text and each failpoint has its turn.

use saltward_salt::Folder;

use super::super::world::World;
use super::SETTINGS;
use super::history::History;
use super::steps::{Act, Action, Command, Machine, Race, Step};
use super::stranger::{FORGERIES, FORMS, Text};

/// The machine that has `web0` at first, and the one that it is rebuilt as.
const FIRST: Machine = Machine { id: 0, key: 0 };
const REBUILT: Machine = Machine { id: 0, key: 1 };

const SIGN_IN: Act = Act::SignIn { autosign: false };

fn run(machine: Machine, command: Command) -> Step {
    Step { master: 0, machine, action: Action::Run { command, races: Vec::new(), kill: None } }
}

fn outside(machine: Machine, act: Act) -> Step {
    Step { master: 0, machine, action: Action::Outside(act) }
}

fn stranger(machine: Machine, text: Text) -> Step {
    outside(machine, Act::Stranger { text, is_of_next_id: false, is_late: false })
}

fn texts_with_a_known_key() -> impl Iterator<Item = Text> {
    FORGERIES.map(Text::Forged).into_iter().chain(FORMS.map(Text::Known))
}

/// Takes `steps` with all of a history's checks.
fn play(steps: &[Step]) -> History {
    // The test runner shows this only if the test fails.
    println!("{steps:?}");
    let mut history = History::new(vec![World::new(SETTINGS)]);
    for step in steps {
        history.take(step.clone());
    }
    history.quieten();
    history
}

fn is_accepted(history: &History, machine: Machine) -> bool {
    let site = history.site.borrow();
    let accepted = site.stores[0].read(Folder::Accepted, &site.ids[machine.id]);
    accepted.is_some_and(|text| text == site.key_of(machine).as_str())
}

/// After `before`, has `act` come at each failpoint of `command` in turn, and a kill so many failpoints later.
fn race_at_each_place(
    before: &[Step],
    machine: Machine,
    command: Command,
    act: Act,
    kills: &[Option<usize>],
) {
    let places = play(&[before, &[run(machine, command)]].concat()).places;
    assert!(places > 4, "{command:?} has done nothing");
    for place in 1..=places {
        for kill in kills {
            let races = vec![Race { place, master: 0, machine, act }];
            let action = Action::Run { command, races, kill: kill.map(|later| place + later) };
            play(&[before, &[Step { master: 0, machine, action }]].concat());
        }
    }
}

#[test]
fn a_pruned_id_goes_to_its_own_minion_whatever_the_stranger_has_sent() {
    assert!(!is_accepted(&play(&[run(FIRST, Command::Prune)]), FIRST));
    for text in texts_with_a_known_key() {
        let pass = run(FIRST, Command::Pass(3));
        let history = play(&[
            run(FIRST, Command::Prune),
            stranger(FIRST, text),
            pass.clone(),
            outside(FIRST, SIGN_IN),
            pass,
        ]);
        assert!(is_accepted(&history, FIRST));
    }
}

#[test]
fn the_holders_fingerprint_approves_nothing_of_the_strangers() {
    for text in texts_with_a_known_key() {
        let history = play(&[stranger(FIRST, text), run(FIRST, Command::Approve)]);
        let site = history.site.borrow();
        let accepted = site.stores[0].read(Folder::Accepted, &site.ids[0]).unwrap();
        assert_eq!(site.honest_key(&accepted), Some(&site.key_of(FIRST)));
    }
}

#[test]
fn a_rebuilt_machines_fingerprint_approves_nothing_of_the_strangers() {
    for text in texts_with_a_known_key() {
        let approve = run(REBUILT, Command::Approve);
        let history = play(&[stranger(REBUILT, text), approve.clone(), outside(REBUILT, SIGN_IN), approve]);
        let site = history.site.borrow();
        let accepted = site.stores[0].read(Folder::Accepted, &site.ids[0]).unwrap();
        assert_eq!(site.honest_key(&accepted), Some(&site.key_of(REBUILT)));
    }
}

#[test]
fn a_removal_loses_no_key_that_salt_cloud_writes_meanwhile() {
    let second_of_its_batch = Machine { id: 1, key: 0 };
    let act = Act::SaltCloud { places: 0 };
    race_at_each_place(&[], second_of_its_batch, Command::RetireAll, act, &[None]);
    race_at_each_place(&[], FIRST, Command::Retire, act, &[None, Some(1), Some(2), Some(3)]);
}

#[test]
fn a_replacement_loses_no_key_that_salt_cloud_writes_meanwhile() {
    let act = Act::SaltCloud { places: 0 };
    race_at_each_place(&[], REBUILT, Command::Enrol, act, &[None, Some(1), Some(2), Some(3)]);
}

#[test]
fn a_file_that_salt_cloud_has_only_truncated_is_left_for_its_key() {
    for (machine, command) in [(FIRST, Command::Retire), (REBUILT, Command::Enrol)] {
        for places in [1, 3, 9] {
            race_at_each_place(&[], machine, command, Act::SaltCloud { places }, &[None]);
        }
    }
}

#[test]
fn a_pending_key_that_changes_as_it_is_cleared_is_archived() {
    let before = [run(FIRST, Command::Retire), outside(REBUILT, SIGN_IN)];
    race_at_each_place(
        &before,
        REBUILT,
        Command::Approve,
        Act::LateSignIn { is_new: true, autosign: false },
        &[None, Some(1)],
    );
}

#[test]
fn a_ban_holds_beside_autosign() {
    let autosign = Act::SignIn { autosign: true };
    for ban in [Command::BanId, Command::BanKey] {
        let history = play(&[run(FIRST, ban), outside(FIRST, autosign)]);
        assert!(history.site.borrow().seen.contains("closed to autosign"));
        race_at_each_place(&[], FIRST, ban, autosign, &[None]);
    }
}

#[test]
fn a_ban_outlasts_a_sign_in_that_was_in_flight() {
    for ban in [Command::BanId, Command::BanKey] {
        for autosign in [false, true] {
            race_at_each_place(&[], FIRST, ban, Act::LateSignIn { is_new: false, autosign }, &[None]);
        }
    }
}

#[test]
fn a_declined_key_stays_out_until_unban() {
    for command in
        [Command::Approve, Command::ApproveAll, Command::RestoreKey, Command::Admit, Command::Enrol]
    {
        let sign_in = outside(REBUILT, SIGN_IN);
        let mut steps = vec![run(FIRST, Command::Retire), sign_in.clone(), run(REBUILT, Command::Decline)];
        steps.extend([sign_in.clone(), run(REBUILT, command)]);
        assert!(!is_accepted(&play(&steps), REBUILT));
        steps.extend([run(REBUILT, Command::UnbanKey), sign_in, run(REBUILT, command)]);
        assert!(is_accepted(&play(&steps), REBUILT));
    }
}

#[test]
fn a_second_master_that_follows_loses_no_key_that_salt_cloud_writes_meanwhile() {
    let Some(server) = saltward_tests::Postgres::start(&Default::default()) else { return };
    let settings = format!("database = '{}'\n{SETTINGS}", server.create("registry"));
    let mut history = History::new([1, 2].map(|master| World::numbered(master, &settings)).into());
    let follow = |races, kill| Step {
        master: 1,
        machine: FIRST,
        action: Action::Run { command: Command::Pass(1), races, kill },
    };
    // A database takes long to make, so the failpoints have their turns in one history.
    for command in [Command::Enrol, Command::Leave] {
        for place in 1.. {
            history.take(run(FIRST, Command::Pass(3)));
            history.take(run(FIRST, Command::Enrol));
            history.take(run(FIRST, Command::Pass(2)));
            history.take(run(if command == Command::Enrol { REBUILT } else { FIRST }, command));
            let race = Race { place, master: 1, machine: FIRST, act: Act::SaltCloud { places: 0 } };
            history.take(follow(vec![race], Some(place + 2)));
            if history.places < place {
                assert!(place > 4, "the second master has not followed {command:?}");
                break;
            }
        }
    }
    history.quieten();
}
