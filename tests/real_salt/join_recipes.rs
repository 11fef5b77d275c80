//! Each join rule in the manual, with who gets in and who does not.
//!
//! Kubernetes is real. The other platforms' claims follow their documentation, and their keys are in a file, so no
//! platform is asked.

use saltward_tests::consul::{Etcd, Kubernetes, is_installed};
use saltward_tests::{Issuer, Output, Site, documented, files, strings};
use serde_json::{Value, json};

const MANUAL: &str = include_str!("../../docs/proofs.md");

const KUBEADM_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

/// A server with one rule of the manual, and an issuer that signs in its platform's place.
struct Recipe {
    site: Site,
    issuer: Issuer,
    public: String,
    is_for_jobs: bool,
    /// The claims of a proof that the rule is meant for.
    meant: Value,
}

impl Recipe {
    fn new(name: &str, meant: Value) -> Self {
        let issuer = Issuer::new(&Default::default());
        let rule: toml::Table = documented(MANUAL, name).parse().unwrap();
        let mut rule = rule["join"].as_table().unwrap().values().next().unwrap().as_table().unwrap().clone();
        rule.insert("keys-file".into(), issuer.keys_file().to_str().unwrap().into());
        let is_for_jobs = rule.contains_key("role");
        let site = Site::offline(&format!("join.recipe = {}", toml::Value::from(rule)));
        let public = site.server.token("--public");
        Self { site, issuer, public, is_for_jobs, meant }
    }

    /// A machine enrols as `id`, or a job asks for a grant for it.
    fn ask(&self, id: &str, claims: Value) -> Output {
        let proof = self.issuer.flag_for(claims);
        let machine = self.site.machine().with_key();
        if !self.is_for_jobs {
            return machine.enroll(&self.public, &format!("--id {id} {proof}"));
        }
        let file = self.site.master.sandbox.path("public.token");
        files::write(&file, &self.public);
        machine.run(&format!("--json grant {id} --token-file {} {proof}", file.display()))
    }

    /// Changes one claim. `join test` must name that claim, or else `cause`.
    #[track_caller]
    fn refuses(&self, id: &str, pointer: &str, value: Value, cause: Option<&str>) {
        let mut claims = self.meant.clone();
        *claims.pointer_mut(pointer).unwrap() = value;
        let proof = self.issuer.save(&self.issuer.command(claims.clone()), "any");
        self.ask(id, claims).fails(77);
        assert_eq!(self.site.master.accepted(id), None);
        let tried = self.site.server.run(&format!("join test {} --id {id}", proof.display()));
        tried.exits(77).says(cause.unwrap_or(pointer));
    }

    #[track_caller]
    fn lets_in_machine(&self, id: &str, machine: &str) {
        self.ask(id, self.meant.clone()).outcome("accepted");
        assert!(self.site.master.accepted(id).is_some());
        let row = self.site.server.row(id);
        assert_eq!(row["joined"]["machine"], machine);
        assert_eq!(row["pool"], "web");
    }

    #[track_caller]
    fn lets_in_job_for_staging_only(&self) {
        let grant = self.ask("staging-1", self.meant.clone()).succeeds().json();
        let machine = self.site.machine().with_key();
        machine.enroll(grant["token"].as_str().unwrap(), "").outcome("accepted");
        self.site.assert_accepts("staging-1", &machine);
        assert_eq!(self.site.server.row("staging-1")["pool"], "staging");

        let proof = self.issuer.save(&self.issuer.command(self.meant.clone()), "any");
        let tried = self.site.server.run(&format!("join test {} --id web-1", proof.display()));
        tried.exits(77).says("outside the rule's match");
    }
}

#[test]
fn every_rule_in_the_manual_has_a_test_here() {
    let rules: Vec<_> = MANUAL.split("\n```toml\n[join.").collect();
    let (_, before_each) = rules.split_last().unwrap();
    assert!(!before_each.is_empty());
    for text in before_each {
        let marker = text.lines().last().unwrap();
        let name = marker.strip_prefix("<!-- tested: ").and_then(|rest| rest.strip_suffix(" -->"));
        let test = format!("fn {}_lets_in_", name.expect("a rule has no marker"));
        assert!(include_str!("join_recipes.rs").contains(&test), "there is no {test}…");
    }
}

#[test]
fn aws_lets_in_only_the_instances_of_one_role() {
    let details = "/https:~1~1sts.amazonaws.com~1";
    let recipe = Recipe::new(
        "aws",
        json!({
            "iss": "https://YOURS.tokens.sts.global.api.aws",
            "sub": "arn:aws:iam::123456789012:role/web",
            "https://sts.amazonaws.com/": {
                "aws_account": "123456789012",
                "ec2_source_instance_arn": "arn:aws:ec2:eu-west-1:123456789012:instance/i-0abc",
            },
        }),
    );
    recipe.refuses("i-0abc", "/sub", json!("arn:aws:iam::123456789012:role/build-runner"), None);
    recipe.refuses("i-0abc", "/sub", json!("arn:aws:iam::123456789012:role/web-preview"), None);
    recipe.refuses("i-0abc", &format!("{details}/aws_account"), json!("210987654321"), None);
    // A person or a function that has assumed the role.
    recipe.refuses("i-0abc", &format!("{details}/ec2_source_instance_arn"), Value::Null, None);
    let other = json!("arn:aws:ec2:eu-west-1:123456789012:instance/i-0def");
    recipe.refuses("i-0abc", &format!("{details}/ec2_source_instance_arn"), other, Some("the id i-0def"));
    recipe.lets_in_machine("i-0abc", "i-0abc");
}

#[test]
fn gcp_lets_in_only_the_instances_of_one_service_account() {
    let instance = json!({ "project_id": "shop-prod", "instance_name": "web-1", "instance_id": "4711" });
    let recipe = Recipe::new(
        "gcp",
        json!({
            "iss": "https://accounts.google.com",
            "email": "web@shop-prod.iam.gserviceaccount.com",
            "google": { "compute_engine": instance },
        }),
    );
    recipe.refuses("web-1", "/email", json!("123456789012-compute@developer.gserviceaccount.com"), None);
    recipe.refuses("web-1", "/google/compute_engine/project_id", json!("shop-test"), None);
    // A person who acts as the service account.
    recipe.refuses("web-1", "/google", Value::Null, None);
    recipe.refuses("db-1", "/google/compute_engine/instance_name", json!("db-1"), Some("rule's match"));
    recipe.lets_in_machine("web-1", "4711");
}

#[test]
fn azure_lets_in_only_the_vms_of_one_resource_group_with_one_key_each() {
    let vm =
        "/subscriptions/SUBSCRIPTION_ID/resourcegroups/web/providers/Microsoft.Compute/virtualMachines/web-1";
    let recipe = Recipe::new(
        "azure",
        json!({
            "iss": "https://sts.windows.net/TENANT_ID/",
            "aud": "api://APPLICATION_ID",
            "oid": "4711",
            "xms_mirid": vm,
        }),
    );
    for (part, other) in [
        ("SUBSCRIPTION_ID", "another"),
        ("/web/", "/web-test/"),
        ("Compute/virtualMachines", "ManagedIdentity/userAssignedIdentities"),
        ("virtualMachines", "virtualMachineScaleSets"),
        ("/web-1", "/build/extensions/web-1"),
    ] {
        recipe.refuses("web-1", "/xms_mirid", json!(vm.replace(part, other)), None);
    }
    // A user's or an application's token.
    recipe.refuses("web-1", "/xms_mirid", Value::Null, None);
    recipe.refuses("web-1", "/iss", json!("https://sts.windows.net/another/"), None);
    recipe.refuses("web-1", "/aud", json!("https://management.azure.com/"), None);
    recipe.lets_in_machine("web-1", "4711");

    let first = recipe.site.master.accepted("web-1");
    recipe.ask("web-1", recipe.meant.clone()).fails(75).says("only one");
    assert_eq!(recipe.site.master.accepted("web-1"), first);
}

#[test]
fn github_lets_in_only_one_workflow_when_a_member_starts_it() {
    let workflow = "shop/infra/.github/workflows/deploy.yml@refs/heads/main";
    let recipe = Recipe::new(
        "github",
        json!({
            "iss": "https://token.actions.githubusercontent.com",
            "repository_id": "123456",
            "ref": "refs/heads/main",
            "workflow_ref": workflow,
            "event_name": "push",
        }),
    );
    recipe.refuses("staging-1", "/event_name", json!("pull_request_target"), None);
    recipe.refuses("staging-1", "/event_name", json!("issue_comment"), None);
    recipe.refuses("staging-1", "/workflow_ref", json!(workflow.replace("deploy", "docs")), None);
    recipe.refuses("staging-1", "/ref", json!("refs/heads/feature"), None);
    recipe.refuses("staging-1", "/repository_id", json!("654321"), None);
    recipe.lets_in_job_for_staging_only();
}

#[test]
fn gitlab_lets_in_only_the_protected_main_branch() {
    let recipe = Recipe::new(
        "gitlab",
        json!({
            "iss": "https://gitlab.com",
            "aud": "saltward",
            "project_id": "123456",
            "ref_path": "refs/heads/main",
            "ref_protected": "true",
            "pipeline_source": "push",
        }),
    );
    recipe.refuses("staging-1", "/project_id", json!("654321"), None);
    recipe.refuses("staging-1", "/ref_path", json!("refs/tags/main"), None);
    recipe.refuses("staging-1", "/ref_protected", json!("false"), None);
    recipe.refuses("staging-1", "/pipeline_source", json!("merge_request_event"), None);
    recipe.refuses("staging-1", "/aud", json!("vault"), None);
    recipe.lets_in_job_for_staging_only();
}

#[test]
fn terraform_lets_in_only_the_applies_of_one_workspace() {
    let recipe = Recipe::new(
        "terraform",
        json!({
            "iss": "https://app.terraform.io",
            "aud": "saltward",
            "terraform_workspace_id": "ws-WORKSPACE_ID",
            "terraform_run_phase": "apply",
        }),
    );
    recipe.refuses("staging-1", "/terraform_run_phase", json!("plan"), None);
    recipe.refuses("staging-1", "/terraform_workspace_id", json!("ws-another"), None);
    recipe.refuses("staging-1", "/aud", json!("vault"), None);
    recipe.lets_in_job_for_staging_only();
}

/// The suite `proofs` runs this rule against a real API server too.
#[test]
fn kubernetes_lets_in_only_the_pods_of_one_service_account() {
    let recipe = Recipe::new("kubernetes", pod_claims("https://k8s.example.com:6443", "pod-1"));
    recipe.refuses("pod-1", "/kubernetes.io/namespace", json!("default"), None);
    recipe.refuses("pod-1", "/kubernetes.io/serviceaccount/name", json!("default"), None);
    // As from `kubectl create token`.
    recipe.refuses("pod-1", "/kubernetes.io/pod", Value::Null, None);
    // The token that every pod has for the API server.
    recipe.refuses("pod-1", "/aud", json!(["https://k8s.example.com:6443"]), None);
    recipe.ask("pod-1", recipe.meant.clone()).outcome("accepted");
    assert!(recipe.site.master.accepted("pod-1").is_some());
}

fn pod_claims(issuer: &str, name: &str) -> Value {
    let details = json!({
        "namespace": "minions",
        "serviceaccount": { "name": "minion" },
        "pod": { "name": name, "uid": "4711" },
    });
    json!({ "iss": issuer, "aud": ["saltward"], "kubernetes.io": details })
}

#[test]
fn kubeadm_lets_in_its_own_pods_and_none_of_another_cluster_of_the_same_name() {
    if !is_installed() {
        return;
    }
    let mut site = Site::offline("");
    let etcd = Etcd::start(&site.master.sandbox);
    let cluster = Kubernetes::start_with_issuer(&etcd, Some(KUBEADM_ISSUER));
    cluster.publish_keys();
    cluster.create_namespace("minions");
    cluster.create_namespace("others");
    site.server.stop();
    site.server.configure(
        &documented(MANUAL, "kubeadm")
            .replace("https://k8s.example.com:6443", cluster.url())
            .replace("/etc/saltward/k8s-ca.pem", cluster.ca_file().to_str().unwrap()),
    );
    site.server.start();
    let public = site.server.token("--public");
    let other_cluster = Issuer::new(&site.master.sandbox);
    let machine = site.machine().with_key();
    let enrol = |command: &str, audience: &str| {
        let proof = other_cluster.save(command, audience);
        machine.enroll(&public, &format!("--id pod-1 --proof-file {}", proof.display()))
    };

    let (uid, own) = cluster.pod_with_account("minions", "pod-1");
    for (command, audience, cause) in [
        (&other_cluster.command(pod_claims(KUBEADM_ISSUER, "pod-1")), "saltward", "no key of its issuer"),
        (&cluster.pod_with_account("others", "pod-1").1, "saltward", "namespace is others"),
        (&own, KUBEADM_ISSUER, "/aud is not saltward"),
    ] {
        enrol(command, audience).fails(77);
        let logged = strings(&site.server.json("log pod-1"), "message").pop().unwrap();
        assert!(logged.contains(cause), "{logged}");
        assert_eq!(site.master.accepted("pod-1"), None);
    }
    enrol(&own, "saltward").outcome("accepted");
    site.assert_accepts("pod-1", &machine);
    assert_eq!(site.server.row("pod-1")["joined"]["machine"], uid);
    assert_eq!(site.server.problem("issuer-down"), None);
}
