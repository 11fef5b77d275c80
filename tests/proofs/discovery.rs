//! An issuer that misbehaves, which a real one cannot be made to do.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use saltward_tests::{Issuer, Site, files};
use serde_json::json;

use crate::command_flag;

/// What a web server on loopback answers, and the paths that it was asked for.
#[derive(Default)]
struct Web {
    discovery: String,
    keys: String,
    asked: Vec<String>,
}

fn serve() -> (String, Arc<Mutex<Web>>) {
    let (listener, web) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Web::default())));
    let (url, own) = (format!("http://{}", listener.local_addr().unwrap()), web.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let mut web = own.lock().unwrap();
            web.asked.push(path.to_owned());
            let body = if path == "/keys" { &web.keys } else { &web.discovery };
            write!(stream, "HTTP/1.0 200 OK\r\n\r\n{body}").ok();
        }
    });
    (url, web)
}

fn site_with(url: &str) -> Site {
    Site::offline(&format!(
        "[join.web]\nissuer = '{url}'\nclaims = {{ '/project' = 'shop' }}\nid = '{{/name}}'\nmachine = '{{/name}}'"
    ))
}

#[test]
fn many_unknown_keys_share_a_few_fetches_and_no_address_in_a_proof_is_followed() {
    let (url, web) = serve();
    let issuer = Issuer::new(&Default::default());
    let keys = files::read(&issuer.keys_file()).replace("\"RSA\"", "\"RSA\", \"kid\": \"known\"");
    *web.lock().unwrap() = Web {
        discovery: json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }).to_string(),
        keys,
        asked: vec![],
    };
    let site = site_with(&url);
    let (public, claims) = (site.server.token("--public"), json!({ "iss": url, "name": "web1" }));
    site.machine()
        .with_key()
        .enroll(&public, &format!("--id web1 {}", issuer.flag_for(claims.clone())))
        .outcome("accepted");

    let (began, before) = (std::time::Instant::now(), web.lock().unwrap().asked.len());
    let machines = Vec::from_iter((0..12).map(|_| site.machine().with_key()));
    let start = |(number, machine): (usize, &saltward_tests::Machine)| {
        let header = json!({ "alg": "RS256", "kid": format!("k{number}"), "jku": format!("{url}/theirs") });
        let command = issuer.signing(header, claims.clone(), &["-hmac", "any"]);
        machine.start_enrolling(&public, &format!("--id web1 {}", command_flag(&command)))
    };
    Vec::from_iter(machines.iter().enumerate().map(start))
        .into_iter()
        .for_each(|it| drop(it.finish().fails(77)));
    let asked = web.lock().unwrap().asked.split_off(before);
    let fetches = asked.iter().filter(|path| *path == "/keys").count() as u64;
    assert!(
        (1..=1 + began.elapsed().as_secs() / 3).contains(&fetches) && !asked.contains(&"/theirs".into()),
        "{asked:?}"
    );
}

#[test]
fn keys_that_cannot_be_trusted_are_not_taken_and_the_cause_is_named() {
    let (url, web) = serve();
    let site = site_with(&url);
    let issuer = Issuer::new(&site.master.sandbox);
    let proof = issuer.save(&issuer.command(json!({ "iss": url, "name": "web1" })), "any");
    let (good, keys) =
        (json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }), files::read(&issuer.keys_file()));
    let padded = |length: usize| keys.clone() + &" ".repeat(length - keys.len());
    for (discovery, keys, code, said) in [
        (
            json!({ "issuer": "http://127.0.0.1/other", "jwks_uri": good["jwks_uri"] }),
            keys.clone(),
            77,
            "calls itself",
        ),
        (json!({ "issuer": url, "jwks_uri": "file:///keys" }), keys.clone(), 77, "not an https address"),
        (good.clone(), "<html>".into(), 77, "cannot be read"),
        (
            good.clone(),
            json!({ "keys": [{ "kty": "oct", "k": "c2VjcmV0" }] }).to_string(),
            77,
            "no public key",
        ),
        (good.clone(), padded((1 << 20) + 1), 77, "more than 1 MiB"),
        (good.clone(), padded(1 << 20), 0, "accepted as web1"),
    ] {
        *web.lock().unwrap() = Web { discovery: discovery.to_string(), keys, asked: vec![] };
        site.server.run(&format!("join test {}", proof.display())).exits(code).says(said);
    }
}
