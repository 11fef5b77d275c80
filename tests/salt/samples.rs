//! The sample settings, and those in the docs, are valid.

use std::path::Path;

use saltward_tests::{Sandbox, files, program, run};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn check(file_name: &str, text: &str) {
    let sandbox = Sandbox::default();
    let path = sandbox.path(file_name);
    // The page's certificate is checked too.
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=salt -keyout web.key -out web.pem";
    run(sandbox.command("openssl").args(make.split(' '))).succeeds();
    files::write(&path, &text.replace("/etc/saltward/web.", "web."));
    let name = if file_name == "agent.toml" { "saltward-agent" } else { "saltward" };
    run(sandbox.command(program(name)).arg("check-config").arg("--config").arg(path)).succeeds();
}

#[test]
fn the_samples_are_valid_as_they_are_and_with_every_setting_switched_on() {
    for name in ["server.toml", "agent.toml"] {
        let sample = files::read(&Path::new(ROOT).join("packaging/config").join(name));
        let uncommented =
            |line| str::strip_prefix(line, '#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line);
        let switched_on = sample.lines().map(uncommented).collect::<Vec<_>>().join("\n");
        assert_ne!(switched_on.trim(), sample.trim());
        check(name, &sample);
        check(name, &switched_on);
    }
}

#[test]
fn the_settings_in_the_docs_are_valid() {
    let mut checked = 0;
    for page in files::snapshot(&Path::new(ROOT).join("docs")).values() {
        for block in page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let is_the_agents = ["agent.toml", "[ssh", "consul-token-files", "id-from-hostname"]
                .iter()
                .any(|sign| block.contains(sign));
            check(if is_the_agents { "agent.toml" } else { "server.toml" }, block);
            checked += 1;
        }
    }
    assert!(checked > 0);
}
