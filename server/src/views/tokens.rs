//! Tokens, less their secrets.

use saltward_base::{Result, text};
use saltward_proto::{IdGlob, TokenKind};

use crate::api::TokenRow;
use crate::model::{Operator, Seq, TokenRecord};
use crate::policy::{access, tokens};
use crate::registry::Context;

pub fn list(cx: &Context) -> Result<Vec<TokenRow>> {
    let known = cx.tokens()?.into_iter().filter(|token| access::knows_of(&cx.access, token));
    Ok(known.map(|token| row(cx, token)).collect())
}

/// The newest `most` that were made before that place in the log, each with its own place.
pub fn newest(cx: &Context, mut before: Seq, most: usize) -> Result<Vec<(Seq, TokenRow)>> {
    let (like, mut rows) = (cx.access.reach.glob().map_or_else(|| "%".into(), IdGlob::like), Vec::new());
    while rows.len() < most {
        let tokens = cx.tokens_before(before, &like, most as u64)?;
        let Some(last) = tokens.last() else { break };
        before = last.made;
        let known = tokens.into_iter().filter(|token| access::knows_of(&cx.access, token));
        rows.extend(known.map(|token| (token.made, row(cx, token))));
    }
    rows.truncate(most);
    Ok(rows)
}

pub fn row(cx: &Context, token: TokenRecord) -> TokenRow {
    let (state, expires) = (tokens::state(&token, cx.now), token.expires.map(|end| end.wall));
    let TokenRecord { id, kind, minion, glob, pool, uses, max_uses, operator, made_by, .. } = token;
    let (operator, role) = operator.map(|it| (it.name, it.role)).unzip();
    TokenRow {
        token_id: id,
        kind,
        id: minion,
        glob,
        pool,
        expires,
        uses,
        max_uses,
        state,
        operator,
        role,
        made_by,
    }
}

/// Its kind and its id.
pub fn name(token: &TokenRecord) -> String {
    let noun = match token.kind {
        TokenKind::Grant => "grant",
        TokenKind::Pool => "pool token",
        TokenKind::Provisioner => "provisioner credential",
        TokenKind::Operator => "operator credential",
        TokenKind::Public | TokenKind::Unknown => "token",
    };
    format!("{noun} {}", token.id)
}

/// Its kind, its id, and what it is for.
pub fn describe(token: &TokenRecord) -> String {
    let reach = token.glob.as_ref().map(|glob| format!(" for ids that match {glob}")).unwrap_or_default();
    match &token.operator {
        Some(Operator { name: whose, role }) => {
            format!("{} of {whose}, as {}{reach}", name(token), text::name_of(role))
        }
        None => format!("{}{reach}, in pool {}", name(token), token.pool),
    }
}
