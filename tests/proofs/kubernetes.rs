//! A real kube-apiserver as the issuer, with real Salt.

use saltward_tests::consul::{Etcd, Kubernetes, is_installed};
use saltward_tests::{Folder, Issuer, Machine, Salt, Site, UNHURRIED, Wire};
use serde_json::{Value, json};

use crate::{audience, command_flag, documented, last_logged};

struct Lab {
    site: Site,
    cluster: Kubernetes,
    public: String,
    /// It has the cluster's first key, and so can sign what the cluster never would.
    forger: Issuer,
    _etcd: Etcd,
}

impl Lab {
    fn start() -> Option<Self> {
        if !is_installed() {
            return None;
        }
        let site = Site::live(Salt::V3008, UNHURRIED);
        let etcd = Etcd::start(&site.master.sandbox);
        let cluster = Kubernetes::start(&etcd);
        cluster.publish_keys();
        ["shop", "other", "fixed"].iter().for_each(|namespace| cluster.create_namespace(namespace));
        let fixed = documented(include_str!("../../docs/proofs.md"), "kubernetes")
            .replace("https://k8s.example.com:6443", cluster.url())
            .replace("/etc/saltward/k8s-ca.pem", cluster.ca_file().to_str().unwrap())
            .replace("\"minions\"", "\"fixed\"");
        let bound = fixed
            .replace("join.pods", "join.bound")
            .replace("\"fixed\"", "\"shop\"")
            .replace("audience =", "#");
        site.server.configure(&format!("{UNHURRIED}\n{bound}\n{fixed}"));
        let mut site = site;
        site.server.stop();
        site.server.start();
        let (public, forger) =
            (site.server.token("--public"), Issuer::with_key(&site.master.sandbox, &cluster.signing_key()));
        Some(Self { site, cluster, public, forger, _etcd: etcd })
    }

    /// A new pod of `shop`, with the arguments that enrol it, and its uid.
    fn pod(&self, name: &str) -> (Machine, String, String) {
        let (uid, command) = self.cluster.pod_with_account("shop", name);
        (self.site.machine().with_key(), format!("--id {name} {}", command_flag(&command)), uid)
    }

    fn work(&self, id: &str, machine: &mut Machine) {
        machine.start_agent();
        machine.minion.sign_in();
        self.site.master.wait_for_ping(id);
    }

    fn a_live_machine_keeps_its_id_and_its_successor_gets_it(&self) -> (Machine, String) {
        let (site, (mut first, arguments, uid)) = (&self.site, self.pod("pod-1"));
        first.enroll(&self.public, &arguments).outcome("accepted");
        self.work("pod-1", &mut first);
        assert_eq!(
            site.server.row("pod-1")["joined"],
            json!({ "by": "proof", "rule": "bound", "machine": uid })
        );
        assert_eq!(site.server.row("pod-1")["pool"], "pods");

        site.machine().with_key().enroll(&self.public, &arguments).fails(75).says("live machine");
        site.assert_accepts("pod-1", &first);

        first.switch_off();
        self.cluster.remove_pod("shop", "pod-1");
        let (mut second, arguments, uid) = self.pod("pod-1");
        second.enroll(&self.public, &format!("{arguments} --wait 170s")).outcome("replaced");
        self.work("pod-1", &mut second);
        site.server.run("show pod-1").says("by its platform's proof").says(uid);
        assert!(site.master.ids(Folder::Denied).is_empty() && site.server.logged("denied").is_empty());
        (second, arguments)
    }

    fn bad_proofs_are_refused_and_the_log_says_why(&self) {
        let (site, machine) = (&self.site, self.site.machine().with_key());
        let (_, own) = self.cluster.pod_with_account("shop", "pod-2");
        let claims = |more: Value| {
            let pod = json!({ "namespace": "shop", "serviceaccount": { "name": "minion" }, "pod": { "name": "pod-2", "uid": "u" } });
            let mut claims = json!({ "iss": self.cluster.url(), "kubernetes.io": pod });
            claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            claims
        };
        let stolen = self.forger.save(&own, &audience(&site.server, "pod-2", &site.machine().with_key()));
        let public_key = site.master.sandbox.path("issuer.pub");
        saltward_tests::files::write(&public_key.with_extension("key"), &self.cluster.signing_key().private);
        let mut openssl = site.master.sandbox.command("openssl");
        let public_key = saltward_tests::run(
            openssl.args(["rsa", "-pubout", "-in"]).arg(public_key.with_extension("key")),
        )
        .stdout;
        let stranger = Issuer::new(&site.master.sandbox);
        for (command, logged) in [
            (format!("cat {}", stolen.display()), "/aud was made for another key"),
            (self.cluster.pod_with_account("shop", "pod-3").1, "give the id pod-3"),
            (
                self.cluster.pod_with_account("other", "pod-2").1,
                "/kubernetes.io/namespace is other, and the rule wants shop",
            ),
            (stranger.command(claims(json!({ "iss": Issuer::NAME }))), "/iss is http://127.0.0.1/issuer"),
            (stranger.command(claims(json!({}))), "no key of its issuer has signed it"),
            (self.forger.command(claims(json!({ "exp": 1_700_000_000 }))), "it has expired"),
            (self.forger.command(claims(json!({ "exp": null }))), "/exp is missing"),
            (self.forger.command(claims(json!({ "aud": null }))), "/aud is missing"),
            (self.forger.signing(json!({ "alg": "none" }), claims(json!({})), &[]), "it is not signed"),
            (
                self.forger.signing(json!({ "alg": "HS256" }), claims(json!({})), &["-hmac", &public_key]),
                "shared secret",
            ),
        ] {
            let told =
                machine.enroll(&self.public, &format!("--id pod-2 {}", command_flag(&command))).fails(77);
            assert!(!told.mentions("shop"), "a stranger learns of the rule: {told}");
            let log = last_logged(&site.server, "pod-2");
            assert!(log.contains(logged), "{log}");
        }

        let oversized = self.forger.command(claims(json!({ "padding": "x".repeat(12 * 1024) })));
        machine
            .enroll(&self.public, &format!("--id pod-2 {}", command_flag(&oversized)))
            .fails(78)
            .says("12 KiB");
        let (key, file) =
            (machine.minion.key(), self.forger.save(&oversized, &audience(&site.server, "pod-2", &machine)));
        let request = json!({ "id": "pod-2", "public_key": key.public, "proof": saltward_tests::files::read(&file).trim() });
        let (_, reply) = Wire::to(&site.server, Some(&key)).post("/v1/enroll", &request);
        assert!(reply["obstacle"]["message"].as_str().unwrap().contains("12 KiB"), "{reply}");
        assert_eq!((site.master.accepted("pod-2"), site.server.ids("--state held")), (None, vec![]));

        // So it was each flaw that counted, and not the forging.
        let sound = command_flag(&self.forger.command(claims(json!({}))));
        machine.enroll(&self.public, &format!("--id pod-2 {sound}")).outcome("accepted");
    }

    fn a_fixed_audience_lets_in_one_key_for_each_pod(&self) {
        let token = self.forger.save(&self.cluster.pod_with_account("fixed", "pod-4").1, "saltward");
        let (arguments, first) =
            (format!("--id pod-4 --proof-file {}", token.display()), self.site.machine().with_key());
        first.enroll(&self.public, &arguments).outcome("accepted");
        self.site.machine().with_key().enroll(&self.public, &arguments).fails(75).says("only one");
        first.enroll(&self.public, &arguments).outcome("unchanged");
    }
}

#[test]
fn pods_join_with_no_secret_whatever_becomes_of_their_issuer() {
    let Some(mut lab) = Lab::start() else { return };
    let (enrolled, its_arguments) = lab.a_live_machine_keeps_its_id_and_its_successor_gets_it();
    lab.bad_proofs_are_refused_and_the_log_says_why();
    lab.a_fixed_audience_lets_in_one_key_for_each_pod();

    lab.cluster.rotate_to(&lab.site.key());
    let (machine, arguments, _) = lab.pod("pod-5");
    machine.enroll(&lab.public, &arguments).outcome("accepted");

    let [early, late] = ["pod-6", "pod-7"].map(|id| {
        let (machine, command) = (lab.site.machine().with_key(), lab.cluster.pod_with_account("shop", id).1);
        let proof = lab.forger.save(&command, &audience(&lab.site.server, id, &machine));
        (machine, format!("--id {id} --wait 0s --proof-file {}", proof.display()))
    });
    lab.cluster.kill();
    early.0.enroll(&lab.public, &early.1).outcome("accepted");

    // Now the server has no keys either.
    lab.site.server.stop();
    lab.site.server.start();
    lab.site.server.wait_for_problem("issuer-down");
    late.0.enroll(&lab.public, &late.1).fails(69).says("issuer");
    early.0.enroll(&lab.public, &early.1).outcome("unchanged");
    enrolled.enroll(&lab.public, &its_arguments).outcome("unchanged").says("the proof command ended");
    lab.site.server.wait_for_heartbeats("pod-1", 1);
    lab.site.master.wait_for_ping("pod-1");
    lab.site.assert_accepts("pod-1", &enrolled);
}
