//! Finding tokens by accessor. Consul Enterprise shows and deletes a token only in its own namespace and
//! partition, and elsewhere answers as if it were gone.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use saltward_base::{Failure, Kind, Result};
use serde::Deserialize;

use crate::client::Caller;
use crate::token::Place;
use crate::{Accessor, Client};

pub(crate) struct Search {
    found: BTreeMap<Accessor, Place>,
    /// Why a token that was not found may still exist.
    doubt: Option<Failure>,
}

impl Search {
    /// `None` means that the token is surely gone.
    pub fn place_of(&self, accessor: &Accessor) -> Result<Option<&Place>> {
        match (self.found.get(accessor), &self.doubt) {
            (None, Some(doubt)) => Err(doubt.clone()),
            (place, _) => Ok(place),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Partition {
    name: String,
}

impl Client {
    pub(crate) async fn search(&self, caller: &Caller, wanted: BTreeSet<&Accessor>) -> Search {
        let mut found = BTreeMap::new();
        let doubt = self.search_in_steps(caller, &wanted, &mut found).await.err();
        Search { found, doubt }
    }

    /// Each step needs more rights than the last, so it is taken only while a token is missing.
    async fn search_in_steps(
        &self,
        caller: &Caller,
        wanted: &BTreeSet<&Accessor>,
        found: &mut BTreeMap<Accessor, Place>,
    ) -> Result<()> {
        let own = &caller.place;
        if self.finds_all(caller, &Place::default(), wanted, found).await? || !own.is_enterprise() {
            return Ok(());
        }
        if self.finds_all(caller, &Place::all_of(own.partition.clone()), wanted, found).await? {
            return Ok(());
        }
        if !own.is_default() {
            return Err(Kind::Refused
                .because(
                    "consul-denied",
                    "saltward's token cannot see other namespaces, where a token may live on",
                )
                .next("Give saltward a token of the default namespace and partition."));
        }
        if own.partition.is_none() {
            return Ok(());
        }
        for partition in self.partitions(caller).await? {
            let place = Place::all_of(Some(partition.name));
            if place.partition != own.partition && self.finds_all(caller, &place, wanted, found).await? {
                break;
            }
        }
        Ok(())
    }

    async fn finds_all(
        &self,
        caller: &Caller,
        place: &Place,
        wanted: &BTreeSet<&Accessor>,
        found: &mut BTreeMap<Accessor, Place>,
    ) -> Result<bool> {
        let tokens = self.tokens_in(place, caller).await?.into_iter();
        found.extend(tokens.filter(|it| wanted.contains(&it.accessor)).map(|it| (it.accessor, it.place)));
        Ok(found.len() == wanted.len())
    }

    async fn partitions(&self, caller: &Caller) -> Result<Vec<Partition>> {
        let answer = self.http.request(Method::GET, &["partitions"], &caller.secret).await?;
        answer.whole_list("list the partitions", r#"operator = "read""#)
    }
}
