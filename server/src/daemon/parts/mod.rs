//! State that routes and tasks share. No part knows the server that it belongs to.

pub mod caller;
pub mod clock;
pub mod counters;
pub mod deployment;
pub mod invitations;
pub mod master;
pub mod outbox;
pub mod passes;
pub mod previews;
pub mod progress;
pub mod readers;
pub mod troubles;
pub mod web_certificate;
pub mod writer;
