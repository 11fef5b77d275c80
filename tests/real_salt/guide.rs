//! Running the commands of a guide page as they are printed.

use std::path::Path;
use std::process::Command;

use saltward_tests::{Output, Site, files, run};

/// The one block of shell commands in `docs/PAGE` that has `words` in it.
#[track_caller]
pub fn block(page: &str, words: &str) -> String {
    let text = files::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page));
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let found: Vec<_> = blocks.filter(|block| block.contains(words)).collect();
    assert_eq!(found.len(), 1, "blocks of {page} with {words:?}");
    found[0].to_owned()
}

/// Runs `commands` on the master's host. The harness stands in for `systemctl`.
#[track_caller]
pub fn on_master(site: &mut Site, commands: &str) {
    let mut script = String::new();
    for line in commands.lines().map(str::trim) {
        let Some(order) = line.strip_prefix("systemctl ") else {
            script += &format!("{line}\n");
            continue;
        };
        shell(site, &std::mem::take(&mut script));
        match order {
            "stop salt-master" => site.master.stop(),
            "start salt-master" => site.master.start(),
            _ => panic!("no stand-in for: {line}"),
        }
    }
    shell(site, &script);
}

/// Runs `script` with the site's own programs, and its folders in place of the usual ones.
#[track_caller]
pub fn shell(site: &Site, script: &str) -> Output {
    let sandbox = &site.master.sandbox;
    let home = sandbox.path("home");
    files::make_dir(&home);
    let script = script
        .replace("/root/", &format!("{}/", home.display()))
        .replace("/etc/salt/pki/master", site.master.pki_dir().to_str().unwrap());
    let functions = function("saltward", &site.server.command(""))
        + &function("salt-run", &site.master.command("salt-run"));
    let mut bash = sandbox.command("bash");
    run(bash.args(["-euo", "pipefail", "-c", &(functions + &script)]).current_dir(home)).succeeds()
}

fn function(name: &str, command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let quoted: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
    format!("{name}() {{ {} \"$@\"; }}\n", quoted.join(" "))
}
