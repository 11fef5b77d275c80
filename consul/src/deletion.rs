//! Deleting tokens, and making sure that they are gone.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::{Method, StatusCode};
use saltward_base::{Failure, Kind, Result};

use crate::client::{CONCURRENCY, Caller};
use crate::token::Place;
use crate::{Accessor, Client};

/// The code of the failure for saltward's own token. Trying again cannot help.
pub const OWN_TOKEN: &str = "consul-own-token";

/// After this many failures in a row the fault is not with one token, and the rest are not tried.
const MOST_FAILURES: usize = CONCURRENCY;

enum Deletion {
    Done,
    /// From 1.15 Consul says this of a missing token, but it can also say it to a revoked caller.
    NotFound,
}

impl Client {
    /// Gives a result for each accessor. `Ok` means that the token is gone, whoever deleted it.
    pub async fn delete_all(&self, accessors: &[Accessor]) -> BTreeMap<Accessor, Result<()>> {
        let mut results = BTreeMap::new();
        self.delete_each(accessors, |accessor, result| drop(results.insert(accessor.clone(), result))).await;
        results
    }

    /// Calls `on_result` once for each accessor, as soon as its result is known.
    pub(crate) async fn delete_each(
        &self,
        accessors: &[Accessor],
        mut on_result: impl FnMut(&Accessor, Result<()>),
    ) {
        if accessors.is_empty() {
            return;
        }
        let caller = match self.caller().await {
            Ok(caller) => caller,
            Err(failure) => return accessors.iter().for_each(|it| on_result(it, Err(failure.clone()))),
        };
        let mut placed = Vec::new();
        if caller.place.is_enterprise() {
            let search = self.search(&caller, accessors.iter().collect()).await;
            for accessor in accessors {
                match search.place_of(accessor) {
                    Ok(Some(place)) => placed.push((accessor, place.clone())),
                    result => on_result(accessor, result.map(drop)),
                }
            }
        } else {
            placed.extend(accessors.iter().map(|accessor| (accessor, Place::default())));
        }

        let (mut waiting, mut in_flight) = (placed.into_iter(), FuturesUnordered::new());
        let (mut not_found, mut failures) = (Vec::new(), Vec::new());
        loop {
            while in_flight.len() < CONCURRENCY
                && failures.len() < MOST_FAILURES
                && let Some((accessor, place)) = waiting.next()
            {
                in_flight.push(self.delete(&caller, accessor, place));
            }
            let Some((accessor, result)) = in_flight.next().await else { break };
            match &result {
                Ok(_) => failures.clear(),
                Err(failure) => failures.push(failure.clone()),
            }
            match result {
                Ok(Deletion::NotFound) => not_found.push(accessor),
                result => on_result(accessor, result.map(drop)),
            }
        }
        if let Some(failure) = failures.last() {
            waiting.for_each(|(accessor, _)| on_result(accessor, Err(failure.clone())));
        }

        if not_found.is_empty() {
            return;
        }
        let search = self.search(&caller, not_found.iter().copied().collect()).await;
        for accessor in not_found {
            let place = search.place_of(accessor);
            on_result(accessor, place.and_then(|place| place.map_or(Ok(()), |_| Err(still_there(accessor)))));
        }
    }

    async fn delete<'a>(
        &self,
        caller: &Caller,
        accessor: &'a Accessor,
        place: Place,
    ) -> (&'a Accessor, Result<Deletion>) {
        if accessor.as_str().eq_ignore_ascii_case(caller.accessor.as_str()) {
            let failure = Kind::Refused
                .because(OWN_TOKEN, format_args!("the Consul token {accessor} is saltward's own"))
                .next("Give saltward a token that no machine uses.");
            return (accessor, Err(failure));
        }
        let answer = self
            .http
            .request_in(&place, Method::DELETE, &["acl", "token", accessor.as_str()], &caller.secret)
            .await;
        let result = answer.and_then(|answer| match answer.status {
            StatusCode::NOT_FOUND => Ok(Deletion::NotFound),
            _ if answer.json("delete a token")? => Ok(Deletion::Done),
            _ => Err(still_there(accessor)),
        });
        (accessor, result)
    }
}

fn still_there(accessor: &Accessor) -> Failure {
    Kind::Failed
        .because("consul-not-deleted", format_args!("Consul did not delete the token {accessor}"))
        .next("Check that nothing between saltward and Consul blocks DELETE requests.")
}
