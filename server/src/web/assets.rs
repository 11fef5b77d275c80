//! The style sheet, the script and the icon, which are part of the program.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
use saltward_proto::KeyId;

/// In this order, since a later rule overrides an earlier one.
const STYLE: &str = concat!(
    include_str!("../../assets/base.css"),
    include_str!("../../assets/frame.css"),
    include_str!("../../assets/controls.css"),
    include_str!("../../assets/cards.css"),
    include_str!("../../assets/charts.css"),
    include_str!("../../assets/tables.css"),
    include_str!("../../assets/phone.css"),
);

const FILES: [(&str, &str, &str); 3] = [
    ("/assets/page.css", "text/css; charset=utf-8", STYLE),
    ("/assets/page.js", "text/javascript; charset=utf-8", include_str!("../../assets/page.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

/// For their links. It changes with them, so a browser may keep them.
pub fn version() -> &'static str {
    static HASH: LazyLock<String> =
        LazyLock::new(|| KeyId::of(FILES.map(|file| file.2).concat().as_bytes()).to_string());
    &HASH[..12]
}

pub fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router
            .route(path, get(async move || ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=86400")], text)))
    })
}
