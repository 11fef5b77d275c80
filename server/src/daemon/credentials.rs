//! Finding out whose a credential is. The registry is asked every time, so a revocation holds at once on every server.

use std::net::IpAddr;
use std::sync::Arc;

use saltward_base::Result;
use saltward_proto::Token;

use super::parts::caller::Caller;
use super::server::Server;
use crate::model::TokenRecord;
use crate::policy::access;
use crate::registry::Context;
use crate::views::access::credential_fault;

/// `credential` is the whole token, as it was printed.
pub async fn caller(server: &Arc<Server>, credential: &str, address: Option<IpAddr>) -> Result<Caller> {
    let secret = credential.parse::<Token>().ok().and_then(|token| token.secret);
    look_up(server, address, move |cx| secret.map_or(Ok(None), |secret| cx.token_for(&secret))).await
}

/// `caller` as their credential stands now.
pub async fn afresh(server: &Arc<Server>, caller: Caller) -> Result<Caller> {
    let Some(id) = caller.access.credential.clone() else { return Ok(caller) };
    look_up(server, None, move |cx| cx.token(Some(&id))).await
}

async fn look_up(
    server: &Arc<Server>,
    address: Option<IpAddr>,
    find: impl FnOnce(&Context) -> Result<Option<TokenRecord>> + Send + 'static,
) -> Result<Caller> {
    let found = server.clone().view(|cx| access::of_credential(find(cx)?, cx.now).map_err(credential_fault));
    found.await.map(|(operator, access)| Caller::with_credential(&operator.name, access, address))
}
