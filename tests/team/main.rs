//! A team that runs the fleet without root on the master: by the API, the page, Salt's runner and OpenTofu.

#[macro_use]
extern crate saltward_tests;

mod admit;
mod approver;
mod browser;
mod buttons;
mod confirmations;
mod credentials;
mod flows;
mod roles;
mod runner;
mod screens;
mod secrecy;
mod sessions;
mod terraform;
