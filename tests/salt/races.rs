//! Many agents at once.

use saltward_tests::{Folder, Machine, Output, Site};

const CLAIMS: usize = 50;

/// Lets fifty machines ask for `web1` together. Requires one winner, and gives what the others were told.
fn race(site: &Site, token: &str) -> Vec<Output> {
    let machines: Vec<Machine> = (0..CLAIMS).map(|_| site.machine().with_key()).collect();
    let claims: Vec<_> = machines.iter().map(|it| it.start_enrolling(token, "--id web1")).collect();
    let results = machines.iter().zip(claims.into_iter().map(|claim| claim.finish()));
    let (winners, losers): (Vec<_>, Vec<_>) = results.partition(|(_, output)| output.code == Some(0));

    assert_eq!(winners.len(), 1);
    site.assert_accepts("web1", winners[0].0);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
    assert_eq!(site.server.logged("accepted"), ["web1"]);
    assert_eq!(site.server.logged("replaced"), [""; 0]);
    losers.into_iter().map(|(_, output)| output).collect()
}

#[test]
fn fifty_claims_on_one_grant_leave_one_winner() {
    let site = Site::offline("");
    for loser in race(&site, &site.server.grant("web1")) {
        loser.fails(77).says("the token is spent");
    }
    assert_eq!(site.server.json("token list")[0]["uses"], 1);
}

#[test]
fn fifty_claims_on_one_id_leave_one_winner() {
    let site = Site::offline("[pools.web]\nreplace-after = 'never'");
    for loser in race(&site, &site.server.token("--match web* --pool web")) {
        loser.fails(75).says("never replaced");
    }
    assert_eq!(site.server.ids("--state held"), ["web1"; 5]);
}

#[test]
fn a_token_for_five_admits_five_however_many_ask_at_once() {
    let site = Site::offline("");
    let token = site.server.token("--match web* --uses 5");
    let machines: Vec<Machine> = (0..20).map(|_| site.machine().with_key()).collect();
    let ask =
        |(number, machine): (usize, &Machine)| machine.start_enrolling(&token, &format!("--id web{number}"));
    let claims: Vec<_> = machines.iter().enumerate().map(ask).collect();

    let mut codes: Vec<_> = claims.into_iter().map(|claim| claim.finish().code.unwrap()).collect();
    codes.sort_unstable();
    assert_eq!(codes, [[0; 5].as_slice(), &[77; 15]].concat());
    assert_eq!(site.master.ids(Folder::Accepted).len(), 5);
}

#[test]
fn two_enrolments_at_first_boot_make_one_pair() {
    let site = Site::offline("");
    for id in ["web1", "web2", "web3"] {
        let (machine, grant) = (site.machine(), site.server.grant(id));
        for run in [machine.start_enrolling(&grant, ""), machine.start_enrolling(&grant, "")] {
            assert_eq!(run.finish().succeeds().json()["fingerprint"], machine.fingerprint());
        }
        assert!(machine.minion.has_a_matching_pair());
        site.assert_accepts(id, &machine);
    }
}
