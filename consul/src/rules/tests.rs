use jiff::SignedDuration;

use super::*;

const LIVE_UID: &str = "11111111-1111-4111-8111-11111111111a";
const DEAD_UID: &str = "22222222-2222-4222-8222-222222222222";

/// Every pod is an hour old. `min-age` is 10 minutes, and `clock-margin` 5.
struct World {
    settings: Settings,
    own: Accessor,
    spared: BTreeSet<Accessor>,
    catalog: Catalog,
}

fn ago(minutes: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) - SignedDuration::from_mins(minutes)
}

/// In `metadata`, quotes are single, and `LIVE` and `DEAD` stand for uids.
fn token(metadata: &str, minutes_old: i64) -> Token {
    let metadata = metadata.replace('\'', "\"").replace("LIVE", LIVE_UID).replace("DEAD", DEAD_UID);
    Token {
        accessor: "33333333-3333-4333-8333-333333333333".parse().unwrap(),
        place: Default::default(),
        auth_method: Some("k8s".into()),
        description: format!("token created via login: {metadata}"),
        created: Some(ago(minutes_old)),
        services: Vec::new(),
    }
}

impl World {
    fn new() -> Self {
        let text = "auth-methods = { k8s.in-cluster = true, vms = {} }";
        Self {
            settings: saltward_base::settings::parse(text, "server.toml".as_ref()).unwrap(),
            own: "44444444-4444-4444-8444-444444444444".parse().unwrap(),
            spared: BTreeSet::new(),
            catalog: Catalog::default(),
        }
    }

    fn judge(&self, token: &Token) -> Reason {
        let pods = Pods {
            uids: [LIVE_UID.into()].into(),
            created: [("ns/web-0".into(), ago(60))].into(),
            oldest: [("client".into(), Some(ago(60))), ("mistyped".into(), None)].into(),
        };
        let Self { settings, own, spared, catalog } = self;
        let facts = Facts { settings, now: ago(0), own, spared, pods: &[("k8s", pods)].into(), catalog };
        judge(token, &Owner::of(&token.description), &facts)
    }

    #[track_caller]
    fn assert_judges(&self, cases: &[(&str, i64, Reason)]) {
        for &(metadata, age, reason) in cases {
            assert_eq!(self.judge(&token(metadata, age)), reason, "{metadata}, {age} minutes old");
        }
    }
}

#[test]
fn a_uid_decides_and_a_name_decides_only_with_the_times() {
    World::new().assert_judges(&[
        ("{'pod':'ns/web-0','pod-uid':'LIVE'}", 999, Reason::PodExists),
        ("{'pod':'ns/web-0','pod-uid':'11111111-1111-4111-8111-11111111111A'}", 30, Reason::PodExists),
        ("{'pod':'ns/web-0','pod-uid':'DEAD'}", 30, Reason::PodGone),
        ("{'pod':'ns/web-0','pod-uid':''}", 30, Reason::PodExists),
        ("{'pod':'ns/web-0'}", 60, Reason::PodExists),
        ("{'pod':'ns/web-0'}", 65, Reason::WithinClockMargin),
        ("{'pod':'ns/web-0'}", 66, Reason::PodReplaced),
        ("{'pod':'other/web-0'}", 30, Reason::PodGone),
        ("{'pod':'ns/web-0','component':'client','pod-uid':'LIVE'}", 999, Reason::PodExists),
    ]);
}

#[test]
fn a_bare_token_goes_only_if_it_is_older_than_every_pod_of_a_listed_component() {
    World::new().assert_judges(&[
        ("{'component':'client'}", 66, Reason::OlderThanComponent),
        ("{'component':'client'}", 65, Reason::WithinClockMargin),
        ("{'component':'client'}", 59, Reason::ComponentHasOlderPod),
        ("{'component':'mistyped'}", 999, Reason::ComponentHasNoPods),
        ("{'component':'server'}", 999, Reason::ComponentNotListed),
        ("{'component':'client','host':'vm1'}", 999, Reason::NoOwner),
    ]);
}

#[test]
fn a_young_token_stays_even_if_consuls_clock_is_ahead() {
    World::new().assert_judges(&[
        ("{'pod':'ns/gone'}", 11, Reason::PodGone),
        ("{'pod':'ns/gone'}", 10, Reason::TooYoung),
        ("{'pod':'ns/gone'}", -999, Reason::TooYoung),
    ]);
}

#[test]
fn metadata_that_names_no_possible_pod_is_undecided() {
    World::new().assert_judges(&[
        ("{'pod':''}", 999, Reason::GarbledPod),
        ("{'pod':'ns/','component':'client'}", 999, Reason::GarbledPod),
        ("{'pod':'/gone'}", 999, Reason::GarbledPod),
        ("{'pod':'web-0'}", 999, Reason::GarbledPod),
        ("{'pod':'ns/$(POD_NAME)'}", 999, Reason::GarbledPod),
        ("{'pod':'ns/web-0','pod-uid':'$(POD_UID)'}", 999, Reason::GarbledPod),
        ("{'gateway':'ns/edge'}", 999, Reason::Gateway),
        ("{'pod':'ns/gone'} do not delete", 999, Reason::NoOwner),
        ("{'pod':7}", 999, Reason::NoOwner),
        ("", 999, Reason::NoOwner),
    ]);
}

#[test]
fn the_catalog_saves_a_pod_but_not_its_predecessor() {
    let names = ["ns/gone".into(), "ns/web-0".into()].into();
    let mut world = World { catalog: Catalog { names, ..Catalog::default() }, ..World::new() };
    world.assert_judges(&[
        ("{'pod':'ns/gone'}", 999, Reason::InCatalog),
        ("{'pod':'ns/web-0'}", 999, Reason::PodReplaced),
        ("{'pod':'ns/web-0','pod-uid':'DEAD'}", 999, Reason::PodGone),
    ]);
    world.catalog.uids.insert(DEAD_UID.into());
    world.assert_judges(&[("{'pod':'ns/web-0','pod-uid':'DEAD'}", 999, Reason::InCatalog)]);
}

#[test]
fn what_a_token_is_outweighs_what_its_description_says() {
    let (world, orphan) = (World::new(), token("{'pod':'ns/gone'}", 999));
    for (method, reason) in [
        (Some("k8s"), Reason::PodGone),
        (Some("vms"), Reason::NoCluster),
        (Some("oidc"), Reason::MethodNotListed),
        (None, Reason::NotALogin),
    ] {
        assert_eq!(world.judge(&Token { auth_method: method.map(Into::into), ..orphan.clone() }), reason);
    }
    assert_eq!(world.judge(&Token { created: None, ..orphan.clone() }), Reason::NoCreateTime);
    assert_eq!(world.judge(&Token { accessor: world.own.clone(), ..orphan.clone() }), Reason::OwnToken);
    assert_eq!(World { spared: [orphan.accessor.clone()].into(), ..world }.judge(&orphan), Reason::Claimed);
}
