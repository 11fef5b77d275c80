//! The client against a mock of Consul Enterprise, as its documentation has it.

use std::collections::{BTreeMap, HashMap};

use axum::extract::Query;
use axum::response::{IntoResponse, Response};

use super::*;

const FILTERED: [(&str, &str); 1] = [("X-Consul-Results-Filtered-By-ACLs", "true")];

const BESIDE: u32 = 2;
const IN_A_NAMESPACE: u32 = 3;
const IN_A_PARTITION: u32 = 4;
const GONE: u32 = 9;

struct Enterprise {
    /// The partition and namespace of each token.
    tokens: BTreeMap<u32, [&'static str; 2]>,
    /// A namespace that the client may not read.
    hidden: Option<&'static str>,
    lists_partitions: bool,
    /// As before 1.15.
    confirms_any_deletion: bool,
}

impl Default for Enterprise {
    fn default() -> Self {
        let tokens = [
            (OWN, ["default", "default"]),
            (BESIDE, ["default", "default"]),
            (IN_A_NAMESPACE, ["default", "team"]),
            (IN_A_PARTITION, ["edge", "shop"]),
        ];
        Self { tokens: tokens.into(), hidden: None, lists_partitions: true, confirms_any_deletion: false }
    }
}

impl Enterprise {
    fn answer(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Response {
        let caller = *self.tokens.keys().find(|&&it| headers["X-Consul-Token"] == secret(it)).unwrap();
        let Query(query) = Query::<HashMap<String, String>>::try_from_uri(uri).unwrap();
        let partition = query.get("partition").map_or(self.tokens[&caller][0], String::as_str);
        let namespace = query.get("ns").map_or(self.tokens[&caller][1], String::as_str);
        let here =
            self.tokens.iter().filter(|(_, at)| at[0] == partition && [at[1], "*"].contains(&namespace));
        let (hidden, shown): (Vec<u32>, Vec<u32>) =
            here.map(|(&it, _)| it).partition(|it| Some(self.tokens[it][1]) == self.hidden);
        match uri.path() {
            path if method == Method::DELETE => {
                let named =
                    shown.iter().find(|&&it| namespace != "*" && path.ends_with(accessor(it).as_str()));
                if named.and_then(|it| self.tokens.remove(it)).is_some() || self.confirms_any_deletion {
                    return "true".into_response();
                }
                (StatusCode::NOT_FOUND, "Cannot find token to delete").into_response()
            }
            "/v1/acl/token/self" => self.token(caller).to_string().into_response(),
            "/v1/acl/tokens" => {
                let list: Value = shown.into_iter().map(|it| self.token(it)).collect();
                ((!hidden.is_empty()).then_some(FILTERED), list.to_string()).into_response()
            }
            "/v1/partitions" if self.lists_partitions => {
                json!([{"Name": "default"}, {"Name": "empty"}, {"Name": "edge"}]).to_string().into_response()
            }
            "/v1/health/service/web" => (FILTERED, "[]").into_response(),
            _ => (StatusCode::FORBIDDEN, "Permission denied").into_response(),
        }
    }

    fn token(&self, number: u32) -> Value {
        let mut token = token(number);
        [token["Partition"], token["Namespace"]] = self.tokens[&number].map(Value::from);
        token
    }

    async fn start(self) -> Mock<Self> {
        Mock::start(self, Self::answer).await
    }
}

#[tokio::test]
async fn only_a_token_beside_the_clients_own_is_bound() {
    let mock = Enterprise::default().start().await;
    for (number, is_bound) in [(BESIDE, true), (IN_A_NAMESPACE, false), (IN_A_PARTITION, false)] {
        assert_eq!(mock.whose(secret(number)).await.unwrap().is_some(), is_bound);
    }
}

#[tokio::test]
async fn a_token_is_deleted_wherever_it_is() {
    for confirms_any_deletion in [false, true] {
        let mock = Enterprise { confirms_any_deletion, ..Enterprise::default() }.start().await;
        assert_eq!(mock.delete([BESIDE, IN_A_NAMESPACE, IN_A_PARTITION, GONE]).await, ["gone"; 4]);
        assert_eq!(mock.state().tokens.keys().collect::<Vec<_>>(), [&OWN]);
    }
}

#[tokio::test]
async fn a_token_that_could_be_out_of_sight_does_not_count_as_gone() {
    let mut confined = Enterprise::default();
    confined.tokens.extend([(OWN, ["edge", "default"]), (BESIDE, ["edge", "default"])]);
    for (consul, unseen, next) in [
        (Enterprise { hidden: Some("team"), ..Enterprise::default() }, IN_A_NAMESPACE, "in every namespace"),
        (Enterprise { lists_partitions: false, ..Enterprise::default() }, IN_A_PARTITION, "operator = "),
        (confined, IN_A_NAMESPACE, "default namespace and partition"),
    ] {
        let mock = Enterprise { confirms_any_deletion: true, ..consul }.start().await;
        let results = mock.client.delete_all(&[accessor(BESIDE), accessor(unseen)]).await;
        assert_eq!(results[&accessor(BESIDE)], Ok(()));
        let failure = results[&accessor(unseen)].clone().unwrap_err();
        assert!(failure.kind == Kind::Refused && failure.to_string().contains(next), "{failure}");
    }
}

#[tokio::test]
async fn a_filtered_catalog_or_token_list_is_an_error_that_names_the_rights() {
    let mock = Enterprise { hidden: Some("default"), ..Enterprise::default() }.start().await;
    let caller = mock.client.caller().await.unwrap();
    for (failure, right) in [
        (mock.client.catalog(&caller, ["web".into()].into()).await.unwrap_err(), "node_prefix"),
        (mock.client.tokens(&caller).await.unwrap_err(), "acl = "),
    ] {
        assert_eq!(failure.kind, Kind::Refused);
        assert!(failure.message.contains("filtered") && failure.to_string().contains(right), "{failure}");
    }
}
