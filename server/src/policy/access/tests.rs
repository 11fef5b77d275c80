use std::time::Duration;

use super::Denial::*;
use super::*;
use crate::api::Rotate;
use crate::model::Role::{Admin, Approver, Viewer};
use crate::model::tests::{grant, id};

fn access(role: Role, glob: &str) -> Access {
    let (reach, expires) =
        (Reach::of(glob.parse().ok()), Some(Now::default().after(Duration::from_secs(60))));
    Access { role, reach, credential: Some("c".into()), expires, is_on_master: false }
}

fn target(name: &str, fingerprint: &str) -> Target {
    Target { id: id(name), fingerprint: fingerprint.parse().ok() }
}

#[test]
fn a_route_needs_its_role_and_perhaps_the_whole_fleet() {
    for (access, need, expected) in [
        (access(Viewer, "web*"), Need::Role(Viewer), Ok(())),
        (access(Viewer, "*"), Need::Role(Approver), Err(NeedsRole(Approver))),
        (access(Approver, "*"), Need::WholeFleet(Admin), Err(NeedsRole(Admin))),
        (access(Admin, "web*"), Need::WholeFleet(Viewer), Err(NeedsWholeFleet)),
        (access(Admin, "*"), Need::WholeFleet(Admin), Ok(())),
        (access(Admin, "*"), Need::Master, Err(OnlyOnMaster)),
        (Access::MASTER, Need::Master, Ok(())),
    ] {
        assert_eq!(check(&access, need), expected, "{access:?} {need:?}");
    }
}

#[test]
fn an_order_names_only_ids_in_reach_and_an_approvers_names_eight_bytes_of_its_key() {
    let (eight, seven, db) = ("0011223344556677", "00112233445566", || Selection::Id(id("db1")));
    for (role, order, expected) in [
        (Approver, Order::Approve(target("web1", eight)), Ok(())),
        (Approver, Order::Decline(target("web1", eight)), Ok(())),
        (Approver, Order::Approve(target("web1", seven)), Err(NeedsFingerprint)),
        (Approver, Order::Decline(target("web1", "")), Err(NeedsFingerprint)),
        (Approver, Order::ApproveMatching("web*".parse().unwrap()), Err(NeedsFingerprint)),
        (Approver, Order::Approve(target("db1", eight)), Err(OutOfReach)),
        (Admin, Order::Approve(target("web1", "")), Ok(())),
        (Admin, Order::RetireMatching("*".parse().unwrap()), Ok(())),
        (Admin, Order::Ban(target("db1", "")), Err(OutOfReach)),
        (Admin, Order::Protect { selection: db(), protected: false }, Err(OutOfReach)),
        (Admin, Order::Rotate(Rotate { selection: Some(db()), older_than: None }), Err(OutOfReach)),
    ] {
        assert_eq!(check_order(&access(role, "web*"), &order), expected, "{order:?}");
    }
}

#[test]
fn an_approver_displaces_only_a_silent_machine_that_has_failed_a_ping() {
    let free = Occupancy { is_in_doubt: false, is_protected: false, holder: None };
    let taken =
        |spared, has_failed_ping| Occupancy { holder: Some(Displaced { spared, has_failed_ping }), ..free };
    for (id, approval, decline) in [
        (free, Ok(()), Ok(())),
        (taken(None, true), Ok(()), Ok(())),
        (taken(None, false), Err(HolderAlive), Ok(())),
        (taken(Some(Spared::Heartbeats), true), Err(HolderAlive), Ok(())),
        (taken(Some(Spared::ServerJustStarted), true), Err(HolderAlive), Ok(())),
        (Occupancy { is_protected: true, ..free }, Err(HolderProtected), Ok(())),
        (Occupancy { is_in_doubt: true, ..free }, Err(HolderInDoubt), Err(HolderInDoubt)),
    ] {
        assert_eq!(
            [true, false].map(|is_approval| check_approver(is_approval, id)),
            [approval, decline],
            "{id:?}"
        );
    }
}

#[test]
fn an_admins_token_is_no_wider_and_lasts_no_longer_than_its_own() {
    let (admin, glob) = (access(Admin, "web*"), |text: &str| text.parse().unwrap());
    let operator = Operator { name: "bob".parse().unwrap(), role: Viewer };
    for (scope, expected) in [
        (Scope::Grant(id("web1")), Ok(())),
        (Scope::Grant(id("db1")), Err(OutOfReach)),
        (Scope::Pool { glob: glob("web-eu-*"), uses: None }, Ok(())),
        (Scope::Pool { glob: glob("*"), uses: None }, Err(WiderToken)),
        (Scope::Provisioner(glob("we*")), Err(WiderToken)),
        (Scope::Operator(operator, Some(glob("web1"))), Err(OnlyOnMaster)),
        (Scope::Public, Ok(())),
    ] {
        assert_eq!(check_new_token(&admin, &scope), expected, "{scope:?}");
    }
    let ends = [Some(60), Some(61), None]
        .map(|it| it.map(|seconds| Now::default().after(Duration::from_secs(seconds))));
    assert_eq!(ends.map(|end| outlasts(end, &admin)), [false, true, true]);
    assert!(!outlasts(None, &Access::MASTER));
}

#[test]
fn only_a_valid_operator_credential_gives_access() {
    let operator = Some(Operator { name: "alice".parse().unwrap(), role: Approver });
    let valid = TokenRecord { operator, expires: None, max_uses: None, ..grant("c", 1, None) };
    for (token, expected) in [
        (Some(valid.clone()), Ok(Approver)),
        (Some(TokenRecord { revoked: true, ..valid.clone() }), Err(TokenFault::Revoked)),
        (Some(TokenRecord { expires: Some(Now::default()), ..valid.clone() }), Err(TokenFault::Expired)),
        (Some(TokenRecord { operator: None, ..valid }), Err(TokenFault::OtherPurpose)),
        (None, Err(TokenFault::Unknown)),
    ] {
        assert_eq!(of_credential(token, Now::default()).map(|(_, access)| access.role), expected);
    }
}
