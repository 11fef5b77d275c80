//! Odd key files on a minion, with which Salt signs in. The agent must not lock that minion out.

use saltward_tests::{Folder, Machine, Salt, Site, files, wait_until};

/// Each call signs in afresh, with what is on disk.
#[track_caller]
fn assert_signs_in(machine: &Machine) {
    assert_eq!(machine.minion.call("--retcode-passthrough test.ping"), true);
}

#[test]
fn odd_files_that_work_with_salt_go_on_working() {
    let site = Site::live(Salt::V3008, "");
    let token = site.server.token("--public");
    // One test, so that they share a master.
    a_pem_with_other_blocks_keeps_the_key_that_salt_loads(&site, &token);
    a_pub_with_two_keys_stays_while_the_master_has_that_text(&site, &token);
    a_master_key_with_other_line_ends_is_not_stale(&site);
    a_pub_that_an_older_agent_enrolled_changes_on_both_sides_at_once(&site);
}

fn a_pem_with_other_blocks_keeps_the_key_that_salt_loads(site: &Site, token: &str) {
    let other = site.key();
    // Salt's loader skips a block whose first line is damaged.
    for (id, before) in [("public-first", other.public), ("two-keys", format!("-{}", other.private))] {
        let machine = site.agentless(id);
        let key = machine.minion.key();
        files::write(&machine.minion.pem_file(), &format!("{before}{}", key.private));
        assert_signs_in(&machine);

        machine.enroll(token, "").outcome("adopted");
        assert_eq!(site.master.accepted(id), Some(key.fingerprint()));
        assert_signs_in(&machine);
    }
}

fn a_pub_with_two_keys_stays_while_the_master_has_that_text(site: &Site, token: &str) {
    let machine = site.machine().with_key();
    machine.minion.configure("id: two-pubs");
    let text = format!("-{}{}", site.key().public, machine.minion.key().public);
    files::write(&machine.minion.pub_file(), &text);
    site.master.place(Folder::Accepted, "two-pubs", &text);
    assert_signs_in(&machine);

    machine.enroll(token, "").fails(75);
    assert_eq!(machine.minion.key().public, text);
    assert_signs_in(&machine);
}

fn a_master_key_with_other_line_ends_is_not_stale(site: &Site) {
    let machine = site.enrolled("line-ends", "default");
    let text = files::read(&machine.minion.master_key_file()).replace('\n', "\r");
    files::write(&machine.minion.master_key_file(), &text);
    assert_signs_in(&machine);

    machine.run("enroll").succeeds();
    assert_eq!((files::read(&machine.minion.master_key_file()), machine.minion.restarts()), (text, 0));
}

/// Version 0.2.0 enrolled a key with spaces at the ends of its lines as it was.
fn a_pub_that_an_older_agent_enrolled_changes_on_both_sides_at_once(site: &Site) {
    let mut machine = site.machine().with_key();
    machine.minion.configure("id: spaced");
    let plain = machine.minion.key().public;
    let spaced = plain.replace('\n', " \n");
    // The agent's state and files are put as that version left them.
    machine.enroll(&site.server.grant("spaced"), "").outcome("accepted");
    let state = machine.state_dir().join("state.json");
    let [plain_json, spaced_json] = [&plain, &spaced].map(|text| serde_json::to_string(text).unwrap());
    files::write(&state, &files::read(&state).replace(&plain_json, &spaced_json));
    files::write(&machine.minion.pub_file(), &spaced);

    // The gate asks no server about an enrolled key, so it cannot know which text the master has.
    machine.run("enroll --if-needed").succeeds();
    assert_eq!(machine.minion.key().public, spaced);

    machine.start_agent();
    wait_until("the plain key", || files::read(&state).contains(&plain_json));
    assert_eq!(machine.minion.key().public, plain);
    assert_signs_in(&machine);
}
