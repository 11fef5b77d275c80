//! The client against a mock of Consul 1.15 and later, whose answers differ from those of the real 1.7 in
//! `tests/consul`: lists hold SecretIDs, a missing token is a 404, and a busy server says 429 or 503.

mod enterprise;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use saltward_base::{Kind, Result};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::client::CONCURRENCY;
use crate::{Accessor, Client, LoginToken, OWN_TOKEN, Settings};

/// Tokens are numbered. The client has the first, and no login made the second.
const OWN: u32 = 0;
const HAND_MADE: u32 = 1;

const SECRET_PREFIX: &str = "5ec2e700";

fn accessor(number: u32) -> Accessor {
    format!("acce5500-0000-4000-8000-{number:012}").parse().unwrap()
}

fn secret(number: u32) -> String {
    format!("{SECRET_PREFIX}-0000-4000-8000-{number:012}")
}

fn token(number: u32) -> Value {
    json!({
        "AccessorID": accessor(number), "SecretID": secret(number), "Description": "token created via login",
        "AuthMethod": (number != HAND_MADE).then_some("k8s"), "CreateTime": "2024-05-01T10:00:00.123456789+02:00",
        "Local": true, "Policies": null, "ServiceIdentities": null, "TemplatedPolicies": [{"TemplateName": "dns"}],
    })
}

#[derive(Default)]
struct State {
    tokens: BTreeSet<u32>,
    /// Answers that the next deletions get in place of the true ones.
    scripted_deletions: VecDeque<(u16, String)>,
    /// The same for the next other requests.
    scripted_reads: VecDeque<(u16, String)>,
    revoke_caller_at_deletion: bool,
    deletions: usize,
}

impl State {
    fn answer(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap) -> (u16, String) {
        let caller = self.tokens.iter().copied().find(|&number| headers["X-Consul-Token"] == secret(number));
        if method == Method::DELETE {
            return self.delete(uri.path());
        }
        match (self.scripted_reads.pop_front(), caller, uri.to_string().as_str()) {
            (Some(scripted), ..) => scripted,
            (_, None, _) => (403, "token does not exist: ACL not found".into()),
            (_, Some(caller), "/v1/acl/token/self?consistent") => (200, token(caller).to_string()),
            (_, _, "/v1/acl/tokens?consistent") => {
                (200, self.tokens.iter().copied().map(token).collect::<Value>().to_string())
            }
            _ => (400, format!("the mock does not know {uri}")),
        }
    }

    fn delete(&mut self, path: &str) -> (u16, String) {
        self.deletions += 1;
        if self.revoke_caller_at_deletion {
            self.tokens.remove(&OWN);
        }
        let named = self.tokens.iter().copied().find(|&it| path == format!("/v1/acl/token/{}", accessor(it)));
        match (self.scripted_deletions.pop_front(), named) {
            (Some(scripted), _) => scripted,
            (_, Some(named)) if self.tokens.contains(&OWN) => (200, self.tokens.remove(&named).to_string()),
            _ => (404, "Cannot find token to delete".into()),
        }
    }
}

struct Mock<S = State> {
    client: Client,
    state: Arc<Mutex<S>>,
    _token_file: NamedTempFile,
}

impl Mock {
    async fn with_tokens(count: u32) -> Self {
        let state = State { tokens: (0..count).collect(), ..State::default() };
        Self::start(state, |state, method, uri, headers| {
            let (status, body) = state.answer(method, uri, headers);
            (StatusCode::from_u16(status).unwrap(), body)
        })
        .await
    }
}

impl<S: Send + 'static> Mock<S> {
    async fn start<R: IntoResponse + Send + 'static>(
        state: S,
        answer: fn(&mut S, &Method, &Uri, &HeaderMap) -> R,
    ) -> Self {
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let routes = Router::new().fallback(move |method: Method, uri: Uri, headers: HeaderMap| {
            std::future::ready(answer(&mut shared.lock().unwrap(), &method, &uri, &headers))
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = Some(format!("http://{}", listener.local_addr().unwrap()));
        tokio::spawn(axum::serve(listener, routes).into_future());

        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, secret(OWN)).unwrap();
        let settings = Settings { address, token_file: Some(file.path().into()), ..Settings::default() };
        Self { client: Client::open(&settings).await.unwrap(), state, _token_file: file }
    }

    fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }

    /// The code of each one's failure, or "gone".
    async fn delete(&self, numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
        let accessors: Vec<_> = numbers.into_iter().map(accessor).collect();
        let results = self.client.delete_all(&accessors).await;
        let code = |it| results[it].clone().map_or_else(|failure| failure.code, |()| "gone".to_owned());
        accessors.iter().map(code).collect()
    }

    async fn whose(&self, secret: String) -> Result<Option<LoginToken>> {
        self.client.whose(&secret.into()).await
    }
}

#[tokio::test]
async fn only_a_login_token_that_is_not_the_clients_own_has_an_owner() {
    let mock = Mock::with_tokens(3).await;
    let owner = LoginToken { accessor: accessor(2), auth_method: "k8s".into() };
    assert_eq!(mock.whose(secret(2)).await, Ok(Some(owner)));
    for secret in [secret(OWN), secret(HAND_MADE), secret(9), String::new(), "two\nlines".into()] {
        assert_eq!(mock.whose(secret).await, Ok(None));
    }
    mock.state().scripted_reads.extend([(404, "ACL not found".into()), (500, "No cluster leader".into())]);
    assert_eq!(mock.whose(secret(2)).await, Ok(None));
    assert_eq!(mock.whose(secret(2)).await.unwrap_err().kind, Kind::Unreachable);
}

#[tokio::test]
async fn a_missing_token_counts_as_gone_and_the_clients_own_is_never_deleted() {
    let mock = Mock::with_tokens(4).await;
    assert_eq!(mock.delete([2, 9, OWN]).await, ["gone", "gone", OWN_TOKEN]);
    assert_eq!(mock.state().tokens, [OWN, HAND_MADE, 3].into());
}

#[tokio::test]
async fn a_404_is_not_believed_without_a_fresh_list() {
    let mock = Mock::with_tokens(3).await;
    mock.state().scripted_deletions.extend([(404, "Not Found".into()), (404, "Not Found".into())]);
    assert_eq!(mock.delete([2]).await, ["consul-not-deleted"]);
    mock.state().scripted_reads.extend([(200, token(OWN).to_string()), (200, "[]".into())]);
    assert_eq!(mock.delete([2]).await, ["consul-bad-answer"]);
    mock.state().revoke_caller_at_deletion = true;
    assert_eq!(mock.delete([2]).await, ["consul-token-invalid"]);
    assert!(mock.state().tokens.contains(&2));
}

#[tokio::test]
async fn a_success_that_is_not_consuls_own_confirms_nothing() {
    let mock = Mock::with_tokens(3).await;
    mock.state().scripted_deletions.extend([(200, "<h1>Sign in</h1>".into()), (200, "false".into())]);
    assert_eq!(mock.delete([2]).await, ["consul-bad-answer"]);
    assert_eq!(mock.delete([2]).await, ["consul-not-deleted"]);
}

#[tokio::test]
async fn a_busy_consul_is_asked_again() {
    let mock = Mock::with_tokens(3).await;
    mock.state()
        .scripted_deletions
        .extend([429, 503, 429].map(|status| (status, "rate limit exceeded".into())));
    assert_eq!(mock.delete([2]).await, ["gone"]);
    assert_eq!(mock.state().deletions, 4);
}

#[tokio::test]
async fn one_failure_holds_up_no_other_token_and_an_outage_ends_the_batch() {
    let mock = Mock::with_tokens(200).await;
    let no_leader = (500, "No cluster leader".to_owned());
    mock.state().scripted_deletions.push_back(no_leader.clone());
    assert_eq!(mock.delete(2..100).await.iter().filter(|code| *code == "gone").count(), 97);

    *mock.state() = State {
        tokens: (0..200).collect(),
        scripted_deletions: vec![no_leader; 100].into(),
        ..State::default()
    };
    assert_eq!(mock.delete(100..200).await, ["consul-unavailable"; 100]);
    assert!(mock.state().deletions <= 2 * CONCURRENCY);
}

#[tokio::test]
async fn no_secret_in_an_answer_is_kept_or_quoted() {
    let mock = Mock::with_tokens(3).await;
    let caller = mock.client.caller().await.unwrap();
    let tokens = mock.client.tokens(&caller).await.unwrap();
    assert_eq!(tokens.iter().filter(|token| token.created.is_some()).count(), 3);
    let mut shown = format!("{tokens:?}{:?}", mock.client);

    let list = json!([token(2)]).to_string();
    for answer in [
        (200, list[..list.len() - 9].to_owned()),
        (200, json!([secret(2)]).to_string()),
        (502, format!("\u{1b}[2Jé{} {}", secret(OWN), secret(2))),
        (500, format!("{}{}", "x".repeat(190), secret(2))),
    ] {
        mock.state().scripted_reads.push_back(answer);
        let failure = mock.client.tokens(&caller).await.unwrap_err();
        shown += &format!("{failure} {}", failure.message);
    }
    assert!(!shown.contains(SECRET_PREFIX) && !shown.contains('\u{1b}'), "{shown}");
}
