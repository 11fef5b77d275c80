//! Tokens, less their secrets.

use saltward_base::Result;
use saltward_proto::TokenKind;

use crate::api::TokenRow;
use crate::model::TokenRecord;
use crate::policy::tokens;
use crate::registry::Context;

pub fn list(cx: &Context) -> Result<Vec<TokenRow>> {
    Ok(cx.tokens()?.into_iter().map(|token| row(cx, token)).collect())
}

pub fn row(cx: &Context, token: TokenRecord) -> TokenRow {
    let (state, expires) = (tokens::state(&token, cx.now), token.expires.map(|end| end.wall));
    let TokenRecord { id, kind, minion, glob, pool, uses, max_uses, .. } = token;
    TokenRow { token_id: id, kind, id: minion, glob, pool, expires, uses, max_uses, state }
}

/// Its kind and its id.
pub fn name(token: &TokenRecord) -> String {
    let noun = match token.kind {
        TokenKind::Grant => "grant",
        TokenKind::Pool => "pool token",
        TokenKind::Provisioner => "provisioner credential",
        TokenKind::Public | TokenKind::Unknown => "token",
    };
    format!("{noun} {}", token.id)
}
