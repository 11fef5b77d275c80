//! Sharing SSH keys, with the real programs and real OpenSSH. Run them with `make test`.

mod host;
mod logins;
mod outages;
mod safety;
