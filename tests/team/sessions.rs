//! Signing in to the page, staying signed in, and what other sites can make a browser do.

use saltward_tests::{
    Folder, Page, Site, files, fingerprint, free_port, page_settings, public_key, run, wait_until,
};

fn link(site: &Site, credential: &str) -> String {
    site.server.run_with(credential, "web").succeeds().stdout.trim().to_owned()
}

#[test]
fn a_link_signs_in_once_by_its_button_and_a_session_ends_with_its_credential() {
    let site = Site::offline(&page_settings());
    let alice = site.server.json("token create --operator alice --role viewer");
    let [first, spare] = [0, 1].map(|_| link(&site, alice["token"].as_str().unwrap()));
    let page = Page::of(&site.server);
    // As a chat program does, and then a page on another site.
    for method in ["HEAD", "GET", "GET"] {
        let fetched = page.send(page.request(method, &first));
        assert_eq!((fetched.status, fetched.headers.get("set-cookie")), (200, None), "{method}");
    }
    let code = page.get(&first).after(r#"name="code" value=""#).unwrap();
    let button = || page.form("/sign-in", &[("code", &code)]);
    assert_eq!(page.send(button().header("sec-fetch-site", "cross-site")).status, 403);

    let reply = page.send(button());
    let cookie = reply.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    for again in [page.get(&first), page.send(button())] {
        assert!(again.status == 401 && again.text.contains("has been used"), "{}", again.text);
    }

    let page = page.with_session_of(&reply);
    assert!(page.get("/").text.contains("alice"));
    site.server.run(&format!("token revoke {}", alice["token_id"])).succeeds();
    assert!(page.get("/").text.contains("was revoked"));
    assert_eq!([page.get("/machines").status, page.get(&spare).status], [401, 401]);
    assert_eq!(page.post(&spare, &[]).status, 401);
    let log = files::read(&site.server.log_file());
    assert!([&first, &page.cookie].iter().all(|secret| !log.contains(secret.rsplit('=').next().unwrap())));
}

#[test]
fn a_session_ends_when_it_expires_or_is_signed_out() {
    let settings = page_settings();
    let mut site = Site::offline(&settings);
    let viewer = site.server.operator("alice", "viewer");
    let (page, other) = (Page::signed_in(&site.server, &viewer), Page::signed_in(&site.server, &viewer));
    assert_eq!(page.post("/sign-out", &[]).status, 303);
    assert_eq!([page.get("/").status, other.get("/").status], [401, 200]);

    site.server.stop();
    site.server.configure(&format!("{settings}web-session = '1s'"));
    site.server.start();
    let page = Page::signed_in(&site.server, &viewer);
    wait_until("the session to expire", || page.get("/").status == 401);
    site.server.run_with(&viewer, "list").succeeds();
}

#[test]
fn the_tenth_failed_sign_in_is_the_last_for_a_minute_and_open_sessions_go_on() {
    let site = Site::offline(&page_settings());
    let (viewer, stranger) = (site.server.operator("alice", "viewer"), Page::of(&site.server));
    let sign_in = |credential: &str| stranger.post("/sign-in", &[("credential", credential)]).status;
    assert_eq!(sign_in(&site.server.token("--match * --provisioner")), 401);
    for _ in 0..4 {
        assert_eq!(stranger.get("/sign-in?code=guess").status, 401);
        assert_eq!(stranger.post("/sign-in", &[("code", "guess")]).status, 401);
    }
    let page = Page::signed_in(&site.server, &viewer);
    assert_eq!(
        [sign_in("guess"), sign_in("guess"), sign_in(&viewer), page.get("/").status],
        [401, 429, 429, 200]
    );
}

#[test]
fn a_form_from_elsewhere_changes_nothing_and_a_sign_in_leads_nowhere_else() {
    let site = Site::offline(&page_settings());
    site.master.place(Folder::Pending, "web1", &public_key(1));
    let admin = site.server.operator("alice", "admin");
    let (page, other) = (Page::signed_in(&site.server, &admin), Page::signed_in(&site.server, &admin));
    let approve = format!("/order?verb=approve&id=web1&fingerprint={}", fingerprint(&public_key(1)));
    let own = [("form-token", page.form_token.as_str()), ("credential", &admin)];
    for request in [
        page.form(&approve, &[]),
        page.form(&approve, &[("form-token", &other.form_token)]),
        page.form(&approve, &own).header("origin", "http://127.0.0.1:1"),
        page.form(&approve, &own).header("origin", "null"),
        page.form(&approve, &own).header("sec-fetch-site", "same-site"),
        page.form("/sign-in", &own).header("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(page.send(request).status, 403);
    }
    assert_eq!((page.get(&approve).status, site.master.accepted("web1")), (405, None));
    assert_eq!(page.send(page.form(&approve, &own).header("origin", &page.origin)).status, 303);
    assert!(site.master.accepted("web1").is_some());

    for url in ["/", "/sign-in", "/nothing", "/assets/page.css", &approve] {
        let policy = page.get(url).headers["content-security-policy"].to_str().unwrap().to_owned();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{url}");
    }
    for (wanted, reached) in [
        ("/log?id=web1", "/log?id=web1"),
        ("//x.test", "/"),
        ("/\\x.test", "/"),
        ("https://x.test", "/"),
        ("/a\r\nb: c", "/"),
    ] {
        assert_eq!(
            other.post("/sign-in", &[("credential", &admin), ("wanted", wanted)]).headers["location"],
            reached
        );
    }
}

#[test]
fn the_page_is_off_by_default_and_beyond_loopback_needs_a_certificate_which_a_reload_renews() {
    let mut site = Site::offline("");
    site.server.run("web").fails(78).says("web-listen");
    site.server.stop();
    let (port, root) = (free_port(), site.server.root.clone());
    site.server.configure(&format!("web-listen = '0.0.0.0:{port}'"));
    site.server.run("check-config").fails(78).says("loopback");

    let [certificate, key] = ["web.pem", "web.key"].map(|name| root.join(name));
    let renew = || {
        let mut openssl = site.master.sandbox.command("openssl");
        openssl
            .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=salt".split(' '));
        run(openssl
            .args(["-addext", "subjectAltName=IP:127.0.0.1", "-keyout"])
            .arg(&key)
            .arg("-out")
            .arg(&certificate))
        .succeeds();
        files::write(&key, &format!("\u{feff}{}", files::read(&key).replace('\n', "\r\n")));
    };
    site.server.configure(&format!(
        "web-listen = '127.0.0.1:{port}'\nweb-cert-file = {certificate:?}\nweb-key-file = {key:?}"
    ));
    site.server.run("check-config").fails(78).says("web.pem does not exist");
    renew();
    site.server.start();
    let sign_in = || {
        let link = site.server.run("web").stdout;
        let mut curl = site.master.sandbox.command("curl");
        run(curl.args(["--silent", "--include", "--data", "", "--cacert"]).arg(&certificate).arg(link.trim()))
    };
    sign_in().succeeds().says("__Host-saltward").says("; Secure");
    renew();
    sign_in().exits(60);
    site.server.reload();
    wait_until("the new certificate", || sign_in().code == Some(0));
}
