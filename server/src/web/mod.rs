//! The page. It is rendered here, from templates that escape, and asks the server just as the API does.

mod assets;
mod fields;
mod frame;
mod pages;
mod parts;
mod shown;
mod sign_in;
mod visit;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use pages::{approvals, log, machine, machines, orders, overview, prune, tokens};
use visit::Site;

use crate::daemon::server::Server;
use crate::model::Role::{Admin, Approver, Viewer};

/// Nothing is loaded from elsewhere, nothing inline runs, and no other site can frame a button.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; \
         frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub fn routes(server: &Arc<Server>) -> Router {
    let site = Arc::new(Site::new(server.clone()));
    let mut router = assets::routes().merge(sign_in::routes(&site));
    macro_rules! signed_in {
        ($($method:ident $path:literal, $role:expr => $handler:expr;)+) => {$(
            let own = site.clone();
            let route = async move |Extension(peer), request: Request| own.visit(peer, request, $role, $handler).await;
            router = router.route($path, $method(route));
        )+};
    }
    // The role only opens the door. Whatever changes something is checked again, as a request of the API.
    signed_in! {
        get "/", Viewer => overview::show;
        get "/machines", Viewer => machines::show;
        get "/machine", Viewer => machine::show;
        get "/approvals", Viewer => approvals::show;
        get "/tokens", Viewer => tokens::show;
        get "/log", Viewer => log::show;
        get "/prune", Admin => prune::show;
        post "/order", Approver => orders::give;
        post "/prune", Admin => prune::carry_out;
        post "/prune/undo", Admin => prune::undo;
        post "/tokens", Admin => tokens::create;
        post "/tokens/revoke", Admin => tokens::revoke;
        post "/sign-out", Viewer => sign_in::sign_out;
    }
    let missing = async move |Extension(peer), request: Request| {
        site.visit(peer, request, Viewer, pages::missing).await
    };
    router.fallback(missing).layer(map_response(protect))
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
