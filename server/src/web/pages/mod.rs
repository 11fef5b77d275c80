//! A file for each screen, with its template in `server/templates`.

pub mod approvals;
pub mod log;
pub mod machine;
pub mod machines;
pub mod orders;
pub mod overview;
pub mod prune;
pub mod tokens;

use axum::response::Response;
use saltward_base::{Kind, Result};

use super::visit::Visit;

pub async fn missing(_: Visit) -> Result<Response> {
    Err(Kind::Failed.because("not-found", "this page does not exist"))
}
