//! The hosts that a certificate is for, by libpq's rule.

use std::fmt;
use std::net::IpAddr;

use rustls::pki_types::ServerName;
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

pub struct Names(Vec<String>);

impl Names {
    /// The common name counts only if no alternative name is of the same kind as `host`.
    pub fn of(certificate: &Certificate, host: &ServerName) -> Self {
        let body = &certificate.tbs_certificate;
        let Ok(alternatives) = body.get::<SubjectAltName>() else { return Self(Vec::new()) };
        let is_address = matches!(host, ServerName::IpAddress(_));
        let (mut names, mut has_its_kind) = (Vec::new(), false);
        for alternative in alternatives.into_iter().flat_map(|(_, names)| names.0) {
            match alternative {
                GeneralName::DnsName(name) => {
                    has_its_kind |= !is_address;
                    names.push(name.to_string());
                }
                GeneralName::IpAddress(octets) => {
                    has_its_kind |= is_address;
                    names.extend(address(octets.as_bytes()).map(|it| it.to_string()));
                }
                _ => {}
            }
        }
        if !has_its_kind {
            let common =
                body.subject.0.iter().flat_map(|part| part.0.iter()).find(|it| it.oid == COMMON_NAME);
            names.extend(common.map(|name| String::from_utf8_lossy(name.value.value()).into_owned()));
        }
        Self(names)
    }

    pub fn include(&self, host: &str) -> bool {
        let parent = host.split_once('.').map(|(_, parent)| parent).filter(|parent| !parent.is_empty());
        self.0.iter().any(|name| match name.strip_prefix("*.") {
            Some(domain) => parent.is_some_and(|parent| parent.eq_ignore_ascii_case(domain)),
            None => name.eq_ignore_ascii_case(host),
        })
    }
}

fn address(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets).map(IpAddr::from).or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { f.write_str("no host") } else { f.write_str(&self.0.join(" and ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_exactly_one_label() {
        let names = Names(vec!["*.Example.com".into()]);
        let hosts = ["db.example.com", "example.com", "a.db.example.com", "db.example.com.org"];
        assert_eq!(hosts.map(|host| names.include(host)), [true, false, false, false]);
    }
}
