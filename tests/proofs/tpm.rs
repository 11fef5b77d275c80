//! Diskless hosts, which have nothing but their TPM after each boot.

use saltward_proto::Token;
use saltward_tests::{Folder, Machine, Salt, Site, Tpm, UNHURRIED, Wire, files, strings, wait_until};
use serde_json::json;

use crate::last_logged;

/// A host after a boot, with a new key.
fn boot(site: &Site, tpm: &Tpm) -> Machine {
    tpm.fit(site.machine().with_key())
}

fn hash_of(site: &Site, tpm: &Tpm) -> String {
    tpm.fit(site.machine()).run("tpm-id").succeeds().stdout.trim().to_owned()
}

#[test]
fn twelve_hosts_are_approved_once_and_all_return_after_a_power_cut() {
    let site = Site::live(Salt::V3008, "heartbeat = '3s'");
    let Some(mut tpms) = (0..12).map(|_| Tpm::start(&site.master.sandbox)).collect::<Option<Vec<_>>>() else {
        return;
    };
    let (public, ids) =
        (site.server.token("--public"), Vec::from_iter((0..12).map(|number| format!("rack{number:02}"))));
    let boot_all = |tpms: &[Tpm], wait: &str| {
        let hosts = Vec::from_iter(tpms.iter().map(|tpm| boot(&site, tpm)));
        let asking = hosts
            .iter()
            .zip(&ids)
            .map(|(host, id)| host.start_enrolling(&public, &format!("--id {id} {wait}")));
        let answers = Vec::from_iter(Vec::from_iter(asking).into_iter().map(|it| it.finish()));
        (hosts, answers)
    };
    let run_all = |hosts: &mut [Machine]| {
        hosts.iter_mut().for_each(Machine::start_agent);
        hosts[0].minion.sign_in();
        site.master.wait_for_ping(&ids[0]);
        wait_until("all to be alive", || site.server.ids("--state alive") == ids);
    };

    let (mut hosts, answers) = boot_all(&tpms, "");
    answers.into_iter().for_each(|answer| drop(answer.fails(75)));
    site.server.run("approve --match rack*").succeeds().says("binds its TPM");
    hosts.iter().for_each(|host| drop(host.enroll(&public, "").succeeds()));
    run_all(&mut hosts);

    drop(hosts);
    tpms.iter_mut().for_each(Tpm::power_cycle);
    site.server.wait_for_problem("brake");
    let other = Tpm::start(&site.master.sandbox).unwrap();
    boot(&site, &other).enroll(&public, "--id rack00").fails(75).says("no secret");
    boot(&site, &tpms[1]).enroll(&public, "--id rack00").fails(75).says("no secret");

    let (mut hosts, answers) = boot_all(&tpms, "--wait 170s");
    answers.into_iter().for_each(|answer| drop(answer.outcome("replaced")));
    run_all(&mut hosts);
    let twin = tpms[0].cloned();
    boot(&site, &twin).enroll(&public, "--id rack00").fails(75).says("live machine");

    ids.iter().zip(&hosts).for_each(|(id, host)| site.assert_accepts(id, host));
    assert_eq!(site.server.row("rack00")["joined"]["by"], "tpm");
    assert!(site.master.ids(Folder::Denied).is_empty() && site.server.logged("resumed").is_empty());
    assert_eq!(site.server.logged("tpm-bound"), ids);
}

#[test]
fn a_host_that_said_it_was_shutting_down_is_replaced_with_no_ping_but_not_by_a_clone_that_was_waiting() {
    // No master runs, so no ping could fail.
    let site = Site::offline(UNHURRIED);
    let Some(tpm) = Tpm::start(&site.master.sandbox) else { return };
    let (public, mut first) = (site.server.token("--public"), boot(&site, &tpm));
    first.enroll(&site.server.token("--id db1 --pool db"), "").outcome("accepted");
    first.start_agent();
    let twin = tpm.cloned();
    let clone = boot(&site, &twin);
    clone.enroll(&public, "--id db1").fails(75).says("live machine");

    first.kill_agent();
    first.run("announce-shutdown").succeeds().says("is noted");
    clone.enroll(&public, "--wait 0s").fails(75).says("live machine");
    let second = boot(&site, &tpm);
    second.enroll(&public, "--id db1 --wait 0s").outcome("replaced");
    site.assert_accepts("db1", &second);
    assert_eq!(site.server.row("db1")["pool"], "db");
    assert!(last_logged(&site.server, "db1").contains("by its TPM, after its holder shut down"));
    boot(&site, &tpm).enroll(&public, "--id db1 --wait 0s").fails(75).says("until its holder");
}

#[test]
fn a_ban_a_retirement_a_deletion_and_another_machine_each_end_the_binding() {
    let site = Site::offline("");
    let Some(tpm) = Tpm::start(&site.master.sandbox) else { return };
    let (public, hash) = (site.server.token("--public"), hash_of(&site, &tpm));
    site.enrolled("bystander", "web");
    type Ending<'a> = &'a dyn Fn(&str);
    let endings: [(&str, Ending); 6] = [
        ("banned", &|id| {
            ["ban", "unban"].iter().for_each(|verb| drop(site.server.run(&format!("{verb} {id}")).succeeds()))
        }),
        ("retired", &|id| drop(site.server.run(&format!("retire {id}")).succeeds())),
        ("deleted", &|id| {
            files::remove(&site.master.folder(Folder::Accepted).join(id));
            site.server.wait_for_state(id, "retired");
        }),
        ("forgotten", &|id| drop(site.server.run(&format!("tpm forget {id}")).succeeds())),
        ("rebuilt", &|id| {
            drop(site.machine().with_key().enroll(&site.server.grant(id), "").outcome("replaced"))
        }),
        ("rejected", &|id| {
            let [from, to] =
                [Folder::Accepted, Folder::Rejected].map(|folder| site.master.folder(folder).join(id));
            std::fs::rename(from, &to).unwrap();
            site.server.wait_for_event(id, "revoked");
            files::remove(&to);
        }),
    ];
    for (id, end) in endings {
        site.server.run(&format!("tpm register {id} {hash} --pool rack")).succeeds();
        let host = boot(&site, &tpm);
        host.enroll(&public, &format!("--id {id}")).outcome("accepted");
        host.run("rotate --json").outcome("rotated");
        assert_eq!(
            (&site.server.json(&format!("show {id}"))["tpm"], &site.server.row(id)["pool"]),
            (&json!(hash), &json!("rack"))
        );
        end(id);
        assert_eq!(site.server.json("tpm list"), json!([]), "{id}");
        boot(&site, &tpm).enroll(&public, &format!("--id {id} --wait 0s")).fails(75).says("no secret");
    }

    site.server.run(&format!("tpm register unbuilt {hash}")).succeeds();
    site.server.run("retire unbuilt").succeeds();
    boot(&site, &tpm).enroll(&public, "--id unbuilt").fails(75);
}

#[test]
fn a_tpm_that_two_machines_have_vouches_for_neither_and_a_key_alone_binds_none() {
    let site = Site::offline("");
    let Some(tpm) = Tpm::start(&site.master.sandbox) else { return };
    let (public, adopted) = (site.server.token("--public"), tpm.fit(site.agentless("old")));
    adopted.enroll(&public, "").outcome("adopted").says(format!("tpm register old {}", hash_of(&site, &tpm)));
    assert_eq!(site.server.json("tpm list"), json!([]));

    let first = boot(&site, &tpm);
    first.enroll(&site.server.grant("vm1"), "").outcome("accepted");
    boot(&site, &tpm)
        .enroll(&site.server.grant("vm2"), "")
        .outcome("accepted")
        .says("bound to another id too");
    assert_eq!(strings(&site.server.json("tpm list"), "id"), ["vm1", "vm2"]);
    first.run("announce-shutdown").succeeds();
    boot(&site, &tpm).enroll(&public, "--id vm1").fails(75).says("another id too");
    site.assert_accepts("vm1", &first);

    boot(&site, &tpm).enroll(&public, "--id vm3").fails(75);
    site.server.run("approve vm3 --dry-run").succeeds().says("bound to vm1, vm2 too");
    site.server.run(&format!("tpm register vm2 {}", "0".repeat(64))).succeeds().says("in place of");
}

#[test]
fn knowing_a_tpms_public_key_is_not_having_it() {
    let site = Site::offline("");
    let Some(tpm) = Tpm::start(&site.master.sandbox) else { return };
    let (hash, key) = (hash_of(&site, &tpm), site.key());
    site.server.run(&format!("tpm register db1 {hash}")).succeeds();
    let script = "tpm2_createek -c ek -u ek.pem -f pem && tpm2_flushcontext -t && openssl rsa -pubin -in ek.pem -noout -modulus";
    let modulus = tpm.tools(script).stdout.trim().replace("Modulus=", "");
    let pin = site.server.token("--public").parse::<Token>().unwrap().contact.pins[0];
    let wire = Wire::to(&site.server, Some(&key));
    let ask = |modulus: &str| {
        wire.post("/v1/tpm/challenge", &json!({ "id": "db1", "pin": pin, "endorsement_key": modulus }))
    };
    let (status, challenge) = ask(&modulus);
    assert_eq!(status, 200, "{challenge}");
    for answer in [challenge["blob"].clone(), json!("00".repeat(32)), json!("")] {
        let activation = json!({ "tpm": hash, "issued": challenge["issued"], "answer": answer });
        let (_, reply) =
            wire.post("/v1/enroll", &json!({ "id": "db1", "public_key": key.public, "tpm": activation }));
        assert_eq!(reply["outcome"], "held", "{reply}");
    }
    assert_eq!(["", "00", &"00".repeat(256), &"ff".repeat(257)].map(|it| ask(it).0), [400; 4]);
    assert_eq!((site.master.accepted("db1"), site.server.json("list")[0].get("tpm")), (None, None));
}

#[test]
fn the_hash_is_that_of_tpm2_tools_and_a_tpm_that_cannot_be_used_is_named() {
    let site = Site::offline("");
    let Some(tpm) = Tpm::start(&site.master.sandbox) else { return };
    let (made, public) = (hash_of(&site, &tpm), site.server.token("--public"));
    let script = "tpm2_createek -c 0x81010001 -u ek.pem -f pem && tpm2_flushcontext -t
        openssl pkey -pubin -in ek.pem -outform der | sha256sum";
    assert!(tpm.tools(script).stdout.starts_with(&made));
    assert_eq!(hash_of(&site, &tpm), made);
    boot(&site, &tpm).enroll(&site.server.grant("db1"), "").outcome("accepted");
    assert_eq!(site.server.json("tpm list")[0]["tpm"], made);
    assert_eq!(tpm.tools("tpm2_getcap handles-transient; tpm2_getcap handles-loaded-session").stdout, "");

    tpm.tools("tpm2_changeauth -c endorsement secret");
    boot(&site, &tpm).enroll(&public, "--id db2").fails(78).says("password");
    boot(&site, &tpm).enroll(&site.server.grant("db2"), "").outcome("accepted").says("going on without");
    let machine = site.machine();
    for (path, said) in [
        (machine.config_file(), "neither"),
        ("/dev/null".into(), "not a TPM"),
        ("/nowhere".into(), "No such"),
    ] {
        machine.run(&format!("tpm-id --tpm {}", path.display())).fails(78).says(said);
    }
}
