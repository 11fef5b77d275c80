//! The style sheet, the script and the icon, which are part of the program.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
use saltward_proto::KeyId;

const FILES: [(&str, &str, &str); 3] = [
    ("/assets/page.css", "text/css; charset=utf-8", include_str!("../../assets/page.css")),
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
