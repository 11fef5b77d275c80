//! The limits in docs/limits.md, each from both sides, against a server whose memory and CPU time are capped.

mod events;
mod machines;
mod operators;
mod registry;
mod reports;
mod strangers;

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use saltward_proto::Token;
use saltward_tests::{Bare, Site, files, run};
use serde_json::Value;

const MIB: usize = 1 << 20;

/// Not of address space, of which the allocator reserves more with each core.
const MAX_DATA_BYTES: usize = 512 * MIB;

/// CPU time, since that does not grow on a busy machine.
const MAX_CPU_SECONDS: usize = 240;

/// A site whose server the kernel stops if it passes either cap.
fn capped_site(settings: &str) -> Site {
    let site = Site::offline(settings);
    cap(&site);
    site
}

fn cap(site: &Site) {
    let mut prlimit = site.master.sandbox.command("prlimit");
    prlimit.arg(format!("--pid={}", site.server.pid()));
    prlimit.arg(format!("--data={MAX_DATA_BYTES}")).arg(format!("--cpu={MAX_CPU_SECONDS}"));
    run(&mut prlimit).succeeds();
}

/// By how many bytes the server's memory has risen at its peak during `work`.
fn memory_taken(site: &Site, work: impl FnOnce()) -> usize {
    let process = PathBuf::from(format!("/proc/{}", site.server.pid()));
    let peak = || {
        let status = files::read(&process.join("status"));
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a running server");
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    };
    // This has the kernel forget the peak so far.
    std::fs::write(process.join("clear_refs"), "5").unwrap();
    let before = peak();
    work();
    let taken = peak().saturating_sub(before);
    println!("the server took {} KiB more", taken / 1024);
    taken
}

fn provisioner_secret(site: &Site) -> String {
    let token: Token = site.server.token("--match * --provisioner").parse().unwrap();
    token.secret.unwrap().expose().to_owned()
}

/// Posts exactly this text, and returns the status and the body of the reply.
fn post_text(site: &Site, path: &str, bearer: &str, body: &str) -> (u16, Value) {
    post_claiming(site, path, bearer, body.len(), body)
}

/// The head says that the body has `length` bytes.
fn post_claiming(site: &Site, path: &str, bearer: &str, length: usize, body: &str) -> (u16, Value) {
    let mut stream = Bare::to(&site.server, &site.key()).connect();
    let head =
        format!("POST {path} HTTP/1.1\r\nAuthorization: Bearer {bearer}\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all((head + body).as_bytes()).unwrap();

    let mut reply = BufReader::new(stream);
    let lines = reply.by_ref().lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let status = head[0].split(' ').nth(1).unwrap().parse().unwrap();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    (status, serde_json::from_reader(reply.take(length.parse().unwrap())).unwrap())
}

/// The code of the error in a reply, or `ok`.
fn code((status, reply): (u16, Value)) -> String {
    if status == 200 { "ok".into() } else { reply["error"]["code"].as_str().unwrap().into() }
}

/// `json` with spaces after it, up to `length` bytes.
fn padded(json: &str, length: usize) -> String {
    json.to_owned() + &" ".repeat(length - json.len())
}
