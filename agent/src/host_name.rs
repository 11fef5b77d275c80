//! The name from which Salt makes an id, found as its `generate_minion_id` does. Salt need not be installed yet.

use std::path::Path;
use std::time::Duration;

use saltward_base::span::Span;
use saltward_base::{Failure, Kind, Result, text};
use tokio::process::Command;

use crate::child;

/// Longer than the resolver takes to give up on three silent servers. Salt then goes on with the short name.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Salt passes over a name that starts with one of these.
const LOCAL_STARTS: [&str; 7] = ["localhost", "ip6-", "0.0.0.0", "::1", "ipv6-", "fe00::", "fe02::"];

const NAME_FILES: [&str; 3] = ["/etc/hostname", "/etc/nodename", "/etc/hosts"];

/// What `uname -n` prints.
pub fn of_kernel() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Where there is no name, Salt takes an IP address. This refuses, since the name is most often yet to be set.
pub async fn as_salt_finds_it() -> Result<String> {
    let host_name = of_kernel();
    let too_slow = |_| lookup_failed(Kind::Unreachable, &format!("it took longer than {}", Span(TIMEOUT)));
    let name = tokio::time::timeout(TIMEOUT, first_name(&host_name)).await.map_err(too_slow)??;
    name.filter(|name| name != "(none)").ok_or_else(|| {
        Kind::Config
            .because("no-id", format_args!("the host name is {host_name:?}, which cannot be an id"))
            .next("Set the host name first.")
    })
}

async fn first_name(host_name: &str) -> Result<Option<String>> {
    let full_name = full_name(host_name).await?;
    if let Some(name) = full_name.as_deref().into_iter().chain([host_name]).find(|name| is_usable(name)) {
        return Ok(Some(name.to_owned()));
    }
    // After the address and the kind of socket comes the canonical name.
    let mut names: Vec<_> = getent("ahostsv4", "localhost").await?.into_iter().skip(2).take(1).collect();
    for path in NAME_FILES {
        names.extend(names_in(&text::read(Path::new(path)).ok().flatten().unwrap_or_default()));
    }
    Ok(names.into_iter().find(|name| is_usable(name)))
}

/// Python's `socket.getfqdn`: of the names that the host's first address has, the first with a dot.
async fn full_name(host_name: &str) -> Result<Option<String>> {
    let Some(address) = tokio::net::lookup_host((host_name, 0)).await.ok().and_then(|mut all| all.next())
    else {
        return Ok(None);
    };
    // Only `gethostbyaddr` gives the aliases, and glibc's getent calls it.
    let words = getent("hosts", &address.ip().to_string()).await?;
    let names = words.get(1..).unwrap_or_default();
    Ok(names.iter().find(|name| name.contains('.')).or(names.first()).cloned())
}

/// The words of the first entry. There are none if the key is not known.
async fn getent(database: &str, key: &str) -> Result<Vec<String>> {
    let finished = child::run(Command::new("/usr/bin/getent").args([database, key]), TIMEOUT).await;
    let printed =
        finished.map_err(|fault| lookup_failed(fault.kind, &format!("getent {}", fault.cause)))?.printed;
    Ok(printed.lines().next().unwrap_or_default().split_whitespace().map(str::to_owned).collect())
}

/// Each word that stands alone on its line, and the names of loopback addresses.
fn names_in(file: &str) -> Vec<String> {
    let mut names = Vec::new();
    for line in file.lines() {
        let words: Vec<_> = line.split('#').next().unwrap_or_default().split_whitespace().collect();
        if words.len() == 1 || words.first().is_some_and(|first| first.starts_with("127.") || *first == "::1")
        {
            names.extend(words.into_iter().map(str::to_owned));
        }
    }
    names
}

fn is_usable(name: &str) -> bool {
    let is_local = LOCAL_STARTS.iter().any(|start| name.starts_with(start))
        || name.strip_prefix("127.").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        || (name.starts_with("1.0.0") && name.contains("ip6.arpa"));
    !name.is_empty() && !is_local
}

fn lookup_failed(kind: Kind, cause: &str) -> Failure {
    kind.because("no-id", format_args!("cannot look up this host's full name: {cause}"))
        .next("Put the name in /etc/hosts, or give --id.")
}
