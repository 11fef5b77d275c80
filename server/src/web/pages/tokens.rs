//! Tokens: the list, a new one with its user data, and revoking.

use askama::Template;
use axum::response::Response;
use saltward_base::Result;
use saltward_base::text::{name_of, printable};
use saltward_proto::bootstrap::{Format, Script};
use saltward_proto::{MinionId, TokenKind};

use crate::api::{self, CreateToken, RevokeToken, TokenRow};
use crate::model::{Seq, TokenState};
use crate::views::tokens;
use crate::web::fields::{Fields, link};
use crate::web::frame::{Frame, Report, Review, render};
use crate::web::parts::{Pager, When, sentence};
use crate::web::visit::Visit;

const ROWS: usize = 50;

#[derive(Template)]
#[template(path = "tokens.html")]
struct Tokens {
    frame: Frame,
    /// What the form starts with.
    fields: Fields,
    tokens: Vec<Token>,
    pager: Pager,
}

struct Token {
    row: TokenRow,
    kind: String,
    state: String,
    reach: String,
    expires: Option<When>,
    revoke: Option<String>,
}

#[derive(Template)]
#[template(path = "new_token.html")]
struct NewToken {
    frame: Frame,
    what: &'static str,
    advice: &'static str,
    text: String,
    token_id: Option<String>,
    expires: Option<When>,
    warnings: Vec<String>,
}

pub async fn show(visit: Visit) -> Result<Response> {
    let before: Option<Seq> = visit.fields.typed("before")?;
    let mut rows = visit.view(move |cx| tokens::newest(cx, before.unwrap_or(Seq::MAX), ROWS + 1)).await?;
    let has_more = !rows.split_off(ROWS.min(rows.len())).is_empty();
    let older =
        rows.last().filter(|_| has_more).map(|(made, _)| link("/tokens", &[("before", &made.to_string())]));
    let token = |(_, row): (Seq, TokenRow)| Token {
        kind: name_of(&row.kind),
        state: name_of(&row.state),
        reach: printable(
            row.id
                .as_ref()
                .map(ToString::to_string)
                .or(row.glob.as_ref().map(ToString::to_string))
                .as_deref()
                .unwrap_or_default(),
        )
        .into(),
        expires: row.expires.map(When::from),
        revoke: (row.state == TokenState::Valid)
            .then(|| link("/tokens/revoke", &[("token-id", &row.token_id)])),
        row,
    };
    render(Tokens {
        frame: visit.frame("/tokens"),
        fields: visit.fields,
        tokens: rows.into_iter().map(token).collect(),
        pager: Pager { summary: String::new(), previous: before.map(|_| "/tokens".into()), next: older },
    })
}

pub async fn create(visit: Visit) -> Result<Response> {
    let fields = &visit.fields;
    let kind = fields.chosen("kind")?.unwrap_or(TokenKind::Unknown);
    let format = fields.chosen("format")?.filter(|_| kind != TokenKind::Provisioner).unwrap_or_default();
    let install_salt = fields.typed("install-salt")?.filter(|_| format != Format::Token);
    let script = Script { format, install_salt, ..Script::default() };
    let public =
        CreateToken { public: true, script, reason: fields.typed("reason")?, ..CreateToken::default() };
    let secret = CreateToken {
        public: false,
        pool: fields.typed("pool")?,
        ttl: fields.typed("ttl")?,
        ..public.clone()
    };
    let request = match kind {
        TokenKind::Grant => CreateToken { id: Some(MinionId::new_id(fields.text("for").trim())?), ..secret },
        TokenKind::Pool => CreateToken { glob: fields.typed("for")?, uses: fields.typed("uses")?, ..secret },
        TokenKind::Provisioner => CreateToken { glob: fields.typed("for")?, provisioner: true, ..secret },
        TokenKind::Public => public,
        _ => return Err(api::give("a kind of token")),
    };
    let new = visit.ask(request).await?;
    let (what, advice) = match format {
        Format::CloudInit => ("User data", "Give this to the new machine as its cloud-init user data."),
        Format::Shell => ("Script", "Run this as root on the new machine."),
        Format::Token if kind == TokenKind::Provisioner => {
            ("Credential", "Save it in a file on the provisioning host, for --credential-file.")
        }
        Format::Token => {
            ("Token", "Save it as /etc/saltward/token on the machine, and run saltward-agent enroll.")
        }
    };
    // Not by a redirect, so that the secret is in this one reply and nowhere else.
    render(NewToken {
        frame: visit.frame("/tokens"),
        what,
        advice,
        text: new.script.unwrap_or(new.token).expose().to_owned(),
        token_id: new.token_id,
        expires: new.expires.map(When::from),
        warnings: new.warnings.iter().map(|warning| sentence(warning)).collect(),
    })
}

pub async fn revoke(visit: Visit) -> Result<Response> {
    let (fields, token_id) = (&visit.fields, visit.fields.required::<String>("token-id")?);
    if fields.text("confirm").is_empty() {
        return render(Review {
            frame: visit.frame("/tokens"),
            title: format!("Revoke: {}", printable(&token_id)),
            lead: "The token ends for good, and so do the grants that it made. No machine loses its key, \
                but one that came in with it is no longer reinstated after it has been retired for silence.",
            overtaken: None,
            report: Report::default(),
            action: Some(fields.link("/tokens/revoke", &["token-id"], &[("confirm", "yes")])),
            button: "Revoke".into(),
            reason: String::new(),
            back: "/tokens".into(),
        });
    }
    let row = visit.ask(RevokeToken { token_id, reason: fields.typed("reason")? }).await?;
    Ok(visit.done(Report::saying(&format!("The token {} is revoked.", row.token_id)), "/tokens"))
}
