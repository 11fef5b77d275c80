use serde_json::{Value, json};

use super::*;
use crate::model::PlatformState::Running;
use crate::model::tests::id;
use crate::model::{Attested, PlatformState};

const LIMITS: Limits =
    Limits { confirm_gone_after: Duration::from_secs(300), stale_after: Duration::from_secs(3600) };

fn at(second: u64) -> Now {
    Now::default().after(Duration::from_secs(second))
}

fn inventory() -> Inventory {
    let (remit, freshness, [reported, own_time], fault) = Default::default();
    let (name, scope) = ("lab".parse().unwrap(), Some("lab".into()));
    Inventory { name, serial: 1, remit, scope, freshness, reported, own_time, listed: 1, fault }
}

/// Each machine is an id, a name and a state, with spaces between.
fn listing(machines: &[&str], more: Value) -> Listing {
    let machine = |text: &&str| Value::from_iter(["id", "name", "state"].into_iter().zip(text.split(' ')));
    let mut report = json!({ "scope": "lab", "machines": Value::from_iter(machines.iter().map(machine)) });
    report.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    Listing::read(&report.to_string()).unwrap()
}

/// What the inventory says of `web1` after these reports, each with its second.
fn after(proven: Option<&str>, reports: &[(u64, Listing)]) -> Option<(PlatformState, String)> {
    let proof = proven.map(|machine| Attested { rule: "web".into(), machine: machine.into() }.into());
    let mut origin = Origin { proof, ..Origin::default() };
    let mut inventory = inventory();
    for (second, listing) in reports {
        let report = Report { inventory: &inventory, listing, limits: LIMITS, now: at(*second) };
        let new = report.sighting(origin.sightings.by(1), report.entry_for(&id("web1"), &origin));
        origin.sightings = with_sighting(&origin.sightings, 1, new);
        inventory.own_time = listing.time;
    }
    origin.sightings.by(1).map(|it| (it.state, it.machine.clone()))
}

#[test]
fn an_absent_machine_is_gone_only_after_two_whole_reports_that_are_far_enough_apart() {
    let listed = |second| (second, listing(&["a web1 stopped"], Value::Null));
    let lacking = |second, more| (second, listing(&["b web2 running"], more));
    let (absent, made_at_10) = (|second| lacking(second, Value::Null), json!({ "time": at(10).wall }));
    let ahead = json!({ "time": at(90_000).wall });
    for (case, reports, expected) in [
        ("never listed", vec![absent(0), absent(900)], None),
        ("once", vec![listed(0), absent(900)], Some(Stopped)),
        ("too close", vec![listed(0), absent(10), absent(309)], Some(Stopped)),
        ("far enough", vec![listed(0), absent(10), absent(200), absent(310)], Some(Gone)),
        ("listed between", vec![listed(0), absent(10), listed(20), absent(900)], Some(Stopped)),
        ("partial", vec![listed(0), absent(10), lacking(900, json!({ "partial": true }))], Some(Stopped)),
        (
            "sent twice",
            vec![listed(0), lacking(10, made_at_10.clone()), lacking(900, made_at_10)],
            Some(Stopped),
        ),
        ("from the future", vec![listed(0), lacking(10, ahead.clone()), lacking(900, ahead)], Some(Stopped)),
        ("back", vec![listed(0), absent(10), absent(310), listed(320)], Some(Stopped)),
    ] {
        assert_eq!(after(None, &reports).map(|it| it.0), expected, "{case}");
    }
}

#[test]
fn a_machine_is_matched_by_its_proof_or_else_by_a_name_that_is_no_other_machines() {
    for (case, proven, reports, expected) in [
        ("by proof", Some("a"), &[&["a other stopped", "b web1 running"][..]][..], Some((Stopped, "a"))),
        ("a platform with other ids", Some("x"), &[&["a web1 stopped"]], Some((Stopped, "a"))),
        (
            "its successor runs",
            Some("a"),
            &[&["a web1 running"], &["b web1 running"], &["b web1 running"]],
            Some((Gone, "a")),
        ),
        ("its predecessor is gone", Some("b"), &[&["a web1 gone"]], None),
        ("by name", None, &[&["a web1 gone"]], Some((Gone, "a"))),
        ("a tag with white space", None, &[&["a web1\t stopped"]], Some((Stopped, "a"))),
        (
            "renamed",
            None,
            &[&["a web1 running"], &["a old stopped"], &["a old stopped"]],
            Some((Stopped, "a")),
        ),
        ("the livelier of two", None, &[&["a web1 gone", "b web1 stopped"]], Some((Stopped, "b"))),
        ("one id twice", None, &[&["a web1 stopped", "a web1 running"]], Some((Running, "a"))),
        ("another of its name is gone", None, &[&["b web1 running"], &["a web1 gone"]], Some((Running, "b"))),
    ] {
        let reports = (0..).step_by(300).zip(reports.iter().map(|machines| listing(machines, Value::Null)));
        assert_eq!(
            after(proven, &Vec::from_iter(reports)),
            expected.map(|(state, id)| (state, id.into())),
            "{case}"
        );
    }
}

#[test]
fn a_foreign_a_suddenly_empty_and_an_old_report_prove_nothing() {
    let known = Inventory { own_time: Some(at(7000).wall), reported: Some(at(7001).wall), ..inventory() };
    let fast_clock = Inventory { own_time: Some(at(90_000).wall), ..known.clone() };
    let made = |second| listing(&["a web1 running"], json!({ "time": at(second).wall }));
    for (inventory, listing, expected) in [
        (&known, listing(&["a web1 running"], json!({ "scope": "other" })), Some(Doubt::OtherScope)),
        (&known, listing(&[], Value::Null), Some(Doubt::SuddenlyEmpty)),
        (&Inventory { listed: 0, ..inventory() }, listing(&[], Value::Null), None),
        (&known, listing(&[], json!({ "partial": true })), None),
        (&known, made(6999), Some(Doubt::OlderThanLast)),
        (&known, made(7000), None),
        (&fast_clock, made(7100), None),
        (&inventory(), made(3599), Some(Doubt::TooOld)),
        (&inventory(), made(3600), None),
    ] {
        assert_eq!(doubt(inventory, &listing, LIMITS, at(7200)), expected, "{listing:?}");
    }
}

fn sighting(serial: Seq, state: PlatformState) -> Sighting {
    let (inventory, machine, since) = ("lab".parse().unwrap(), "a".into(), at(serial));
    let (since, since_listened) = (since.wall, since.listened);
    Sighting {
        serial,
        inventory,
        machine,
        state,
        since,
        since_listened,
        missing_since: None,
        is_disproved: false,
    }
}

#[test]
fn any_inventory_can_keep_a_key_and_only_all_together_can_cost_one() {
    const FRESH: Seq = 1;
    const STALE: Seq = 2;
    const FAULTY: Seq = 3;
    const FORGOTTEN: Seq = 4;
    let freshness = |heard, believed| Freshness {
        heard_at: at(heard).listened,
        believed_at: Some(at(believed).listened),
    };
    let known =
        [(FRESH, freshness(401, 401)), (STALE, freshness(400, 400)), (FAULTY, freshness(4000, 400))].into();
    let (all, gone) = (
        Inventories { known, limits: LIMITS, now: at(4000).listened },
        Some(Word::Gone { silence: Duration::ZERO }),
    );
    for (said, expected) in [
        (&[(FRESH, Running)][..], None),
        (&[(FRESH, Stopped)], Some(Word::Stopped)),
        (&[(STALE, Stopped)], None),
        (&[(FAULTY, Stopped), (FRESH, Gone)], Some(Word::Stopped)),
        (&[(FRESH, Gone)], gone),
        (&[(STALE, Gone), (FAULTY, Gone), (FORGOTTEN, Gone)], None),
        (&[(FRESH, Gone), (STALE, Running)], None),
        (&[(FRESH, Gone), (STALE, Gone), (FORGOTTEN, Running)], gone),
    ] {
        let sightings = said.iter().map(|&(serial, state)| sighting(serial, state)).collect();
        assert_eq!(all.word(&sightings, ListenTime(0)), expected, "{said:?}");
    }
    let sightings = Sightings::from_iter([sighting(FRESH, Gone)]);
    assert_eq!(all.word(&sightings, at(2).listened), Some(Word::Gone { silence: LIMITS.confirm_gone_after }));
    assert_eq!(all.word(&disproved(&sightings), ListenTime(0)), None);
}

#[test]
fn the_oldest_word_that_it_is_gone_makes_room_for_a_ninth() {
    let add = |all: Sightings, serial| {
        with_sighting(&all, serial, Some(sighting(serial, if serial == 1 { Stopped } else { Gone })))
    };
    let serials =
        |count| Vec::from_iter((1..=count).fold(Sightings::default(), add).iter().map(|it| it.serial));
    assert_eq!([serials(8), serials(9)], [[1, 8, 7, 6, 5, 4, 3, 2], [1, 9, 8, 7, 6, 5, 4, 3]]);
}
