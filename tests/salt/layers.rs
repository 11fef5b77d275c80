//! `make lint` fails on an import against the server's layers.

use saltward_tests::{Output, Sandbox, files, run};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Lints a copy of the server in which `file` ends with `code`.
fn lint_with(file: &str, code: &str) -> Output {
    let sandbox = Sandbox::default();
    let source = sandbox.path("src");
    run(sandbox.command("cp").arg("-r").arg(format!("{ROOT}/server/src")).arg(&source)).succeeds();
    let path = source.join(file);
    files::write(&path, &(std::fs::read_to_string(&path).unwrap_or_default() + code));
    run(sandbox.command(format!("{ROOT}/tests/bin/lint_layers.py")).arg(source))
}

#[test]
fn an_import_against_the_layers_fails_however_it_is_written() {
    for (file, code, fault) in [
        ("policy/holds.rs", "use crate::registry::Registry;", "policy may not import registry::Registry"),
        ("keys/hints.rs", "use crate::{model::Work,\n ssh::{self as trust}};", "keys may not import ssh"),
        ("keys/hints.rs", "fn f() { crate::consul::react() }", "keys may not import consul::react"),
        ("keys/hints.rs", "pub use super::super::cluster::*;", "keys may not import cluster"),
        ("ssh/shares.rs", "use crate::cluster::Cluster;", "ssh may not import cluster::Cluster"),
        ("views/list.rs", "use crate::*;", "views may not import"),
        ("api/views.rs", "#[derive(clap::Args)] struct A;", "api may not import clap::Args"),
        ("policy/wipes.rs", "use std::time::{Instant};", "policy may not import std::time::Instant"),
        ("daemon/parts/clock.rs", "use crate::daemon::server::Server;", "in a circle"),
        ("loose.rs", "", "loose is in no layer"),
    ] {
        lint_with(file, code).exits(1).says(fault);
    }
}

#[test]
fn comments_strings_and_tests_may_name_any_layer() {
    let code =
        "// crate::cli\nconst A: &str = \"crate::cli\";\n#[cfg(test)]\nmod more {\n    use crate::cli;\n}\n";
    lint_with("model/time.rs", code).succeeds();
}
