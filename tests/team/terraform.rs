//! The Terraform module, under real OpenTofu. A script stands in for the cloud, and boots a machine with its user data.

use saltward_tests::{Folder, Site, files, program, run, skip, strings, tool, words};

const CONFIG: &str = r#"
variable "image" {}
variable "boot" {}

module "minion" {
  source          = "./saltward"
  id              = "web 1'$(id)"
  credential_file = "credential"
  triggers        = var.image
}

resource "terraform_data" "machine" {
  triggers_replace = module.minion.token_id
  provisioner "local-exec" {
    command     = var.boot
    environment = { USER_DATA = module.minion.user_data }
  }
  lifecycle {
    create_before_destroy = @FIRST@
  }
}
"#;

const ID: &str = "web 1'$(id)";

fn cycle(creates_first: bool) {
    let tofu = tool("opentofu", "tofu");
    if !tofu.exists() {
        return skip("OpenTofu is missing; tests/bin/install-conda installs it with micromamba");
    }
    let site = Site::offline("");
    let (sandbox, folder) = (&site.master.sandbox, site.master.sandbox.new_dir("terraform"));
    let module = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/terraform");
    run(sandbox.command("cp").args(["-r", module]).arg(folder.join("saltward"))).succeeds();
    files::write(&folder.join("main.tf"), &CONFIG.replace("@FIRST@", &creates_first.to_string()));
    files::write(&folder.join("credential"), &site.server.token("--match web* --provisioner --pool web"));
    let path = format!("{}:/usr/bin:/bin", program("saltward-agent").parent().unwrap().display());
    let tofu = |line: &str, image: &str, boot: &str| {
        let mut command = sandbox.command(&tofu);
        command.current_dir(&folder).env("PATH", &path).env("TF_VAR_image", image).env("TF_VAR_boot", boot);
        let output = run(command.env("TF_CLI_ARGS", "-no-color -input=false").args(words(line)));
        assert!(!output.mentions("sw1."), "{output}");
        output
    };
    let build = |image: &str, more: &str| {
        let machine = site.machine().with_key();
        let enroll = machine.command("enroll --token-file -");
        let enroll =
            [enroll.get_program()].into_iter().chain(enroll.get_args()).map(|it| it.to_str().unwrap());
        let boot = format!(
            r#"echo "$USER_DATA" | grep -o 'sw1\.[[:alnum:]_.-]*' | {}"#,
            shlex::try_join(enroll).unwrap()
        );
        tofu(&format!("plan -out saved {more}"), image, &boot).succeeds();
        tofu("apply saved", image, &boot).succeeds();
        site.assert_accepts(ID, &machine);
        machine
    };

    tofu("init", "", "").succeeds();
    build("debian-12", "");
    // As in a fresh checkout, which has only the state.
    files::remove(&folder.join(".terraform"));
    tofu("init", "", "").succeeds();
    let tokens = site.server.json("token list");
    tofu("plan -detailed-exitcode", "debian-12", "").succeeds().says("No changes");
    assert_eq!(site.server.json("token list"), tokens);

    build("debian-13", "");
    let last = build("debian-13", "-replace module.minion.terraform_data.grant");
    last.run("rotate --json").outcome("rotated");
    tofu("plan -detailed-exitcode", "debian-13", "").succeeds();
    assert!(files::names(&folder.join(".terraform/saltward")).is_empty());

    tofu("destroy -auto-approve", "debian-13", "").succeeds();
    assert!(site.master.ids(Folder::Accepted).is_empty());
    let retired = strings(&site.server.json("log --event retired"), "fingerprint");
    assert_eq!(
        (retired.len(), retired.last()),
        (if creates_first { 1 } else { 3 }, Some(&last.fingerprint()))
    );
}

#[test]
fn apply_makes_user_data_a_second_plan_changes_nothing_and_replace_and_destroy_retire() {
    cycle(false);
}

#[test]
fn a_successor_that_is_created_first_keeps_its_key() {
    cycle(true);
}
