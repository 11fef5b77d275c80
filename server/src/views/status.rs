//! The state of the whole fleet, and the problems that are not of one id.

use std::collections::BTreeMap;
use std::time::Duration;

use saltward_base::span::roughly;
use saltward_base::{Failure, Result, text};
use saltward_proto::MinionId;

use super::census::Census;
use super::{inventories, key_rotations, list, master_key, masters, pools, problems};
use crate::api::{Problem, Status};
use crate::model::{StaleCache, TokenRecord, TokenState};
use crate::policy::{access, tokens};
use crate::registry::{Context, Mark};

/// How long before a token that is in use expires, and for how long after, `status` says so.
const EXPIRY_WARNING: Duration = Duration::from_secs(7 * 86_400);

/// For how many ids a brief status looks for problems.
const MOST_IN_BRIEF: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Full,
    /// For a page: it leaves out the keys that wait for approval, and stops after a few ids.
    Brief,
}

/// All of it that the registry and the roster know.
pub fn overview(cx: &Context, depth: Depth) -> Result<Status> {
    let census = Census::take(cx)?;
    Ok(Status {
        counts: list::counts(cx, &census.states)?,
        ages: census.ages.into(),
        paused: cx.halt()?.is_some(),
        aes_rotation_owed: cx.aes_rotations()?.is_owed() && cx.salt.rotate_aes_key,
        consul_tokens_owed: crate::consul::owed_tokens(cx)?
            .iter()
            .filter(|it| cx.may_see(&it.minion))
            .count(),
        key_rotations_owed: key_rotations::owing(cx)?.len(),
        problems: all_problems(cx, census, depth)?,
        ..Status::default()
    })
}

fn all_problems(cx: &Context, census: Census, depth: Depth) -> Result<Vec<Problem>> {
    let Census { mut troubled, agent_silent, minion_down, lagging, shared_keys, brakes, .. } = census;
    troubled.extend(cx.findings().overwritten.keys().chain(cx.findings().faults.keys()).cloned());
    if depth == Depth::Full {
        troubled.extend(cx.waiting_ids()?);
    }
    troubled.extend(cx.disagreements()?.into_iter().map(|(id, _)| id));

    let mut found = masters::problems(cx)?;
    found.extend(cx.check_key_dir().err().map(|cause| Problem::from_failure("store-unusable", [], &cause)));
    found.extend(super::obstacles::problems(cx, depth == Depth::Full));
    found.extend(halts(cx, brakes)?);
    found.extend(master_key::masters_left_behind(cx)?);
    found.extend(master_key::problems(cx, lagging)?);
    found.extend(
        cx.reusable_tokens()?
            .iter()
            .filter(|token| access::knows_of(&cx.access, token))
            .filter_map(|token| expiring(cx, token)),
    );
    found.extend(inventories::problems(cx)?);
    found.extend(stale_caches(cx)?);
    found.extend(shared_keys.find(cx).into_values().filter_map(|ids| problems::shared_key(cx, ids)));
    found.extend((!agent_silent.is_empty()).then(|| problems::silent_agents(agent_silent)));
    found.extend((!minion_down.is_empty()).then(|| problems::minions_down(minion_down)));
    found.extend(key_rotations::problems(cx, cx.key_rotations()?));
    let most = if depth == Depth::Full { usize::MAX } else { MOST_IN_BRIEF };
    troubled
        .iter()
        .filter(|id| cx.may_see(id))
        .take(most)
        .try_for_each(|id| problems::of(cx, id).map(|own| found.extend(own)))
        .map(|()| found)
}

fn halts(cx: &Context, brakes: pools::Brakes) -> Result<Vec<Problem>> {
    let mut found = Vec::new();
    let vanished: Vec<_> = cx.findings().vanished.iter().filter(|id| cx.may_see(id)).cloned().collect();
    let keys = text::count(vanished.len(), "accepted key");
    let (message, fix) = match cx.mark(Mark::Restored)? {
        Some(_) => (
            format!(
                "the registry is a backup, and the master lacks {keys} of it, so saltward has paused. \
                 A backup cannot tell which were retired or banned after it was made"
            ),
            "Put back a newer copy of Salt's key folder. Or choose the machines that should be in, each with: \
             saltward restore ID. For many, see \"Backup and restore\" in the manual. Then drop the rest: saltward resume",
        ),
        None => (
            format!("{keys} vanished from the master at once, so saltward has paused"),
            "To put them back: saltward restore --since 1h --only vanished. If they were meant to go: saltward resume",
        ),
    };
    found.extend((!vanished.is_empty()).then(|| Problem::new("keys-vanished", vanished, message, fix)));
    if cx.end_of_backup()?.is_some() {
        let message = "the registry is a backup, so its tokens, TPMs and retired keys let nobody in";
        let fix = "Revoke, retire or ban again whatever was since it was made, and run: saltward resume";
        found.push(Problem::new("from-backup", [], message, fix));
    }
    if let Some(since) = cx.mark(Mark::Paused)? {
        let message = format!("an operator paused saltward {} ago", roughly(cx.now.listened - since));
        found.push(Problem::new("paused", [], message, "saltward resume"));
    }
    for (pool, silent) in brakes.find(cx)? {
        let silent = match cx.access.reach.glob() {
            None => silent.to_string(),
            Some(_) if pools::has_visible_member(cx, &pool) => "most".into(),
            Some(_) => continue,
        };
        let message = format!(
            "{silent} members of pool {pool} fell silent together, so none there is retired or replaced"
        );
        let fix =
            format!("Check the network. If those machines are really gone: saltward resume --pool {pool}");
        found.push(Problem::new("brake", [], message, fix));
    }
    Ok(found)
}

fn expiring(cx: &Context, token: &TokenRecord) -> Option<Problem> {
    let left = cx.now.wall.duration_until(token.expires?.wall).unsigned_abs();
    let when = match tokens::state(token, cx.now) {
        TokenState::Valid => format!("expires in {}", roughly(left)),
        TokenState::Expired => "has expired".into(),
        _ => return None,
    };
    let (id, message) = (&token.id, format!("{} is in use, and {when}", super::tokens::name(token)));
    let fix =
        format!("saltward token extend {id} --ttl 30d, or if it has served: saltward token revoke {id}");
    (token.uses > 0 && left < EXPIRY_WARNING).then(|| Problem::new("token-expiring", [], message, fix))
}

/// One for each kind of cause, since a single one may be behind thousands.
fn stale_caches(cx: &Context) -> Result<Vec<Problem>> {
    let mut kinds: BTreeMap<String, (Failure, Vec<MinionId>)> = BTreeMap::new();
    for StaleCache { minion, failure, .. } in cx.failed_caches()? {
        let Some(failure) = failure.filter(|_| cx.may_see(&minion)) else { continue };
        kinds.entry(failure.code.clone()).or_insert((failure, Vec::new())).1.push(minion);
    }
    let problem = |(Failure { message, next, .. }, ids): (Failure, Vec<MinionId>)| {
        let whose = if let [id] = &ids[..] { id.to_string() } else { text::count(ids.len(), "id") };
        let message = format!("Salt still caches the old grains, pillar or mine data of {whose}: {message}");
        Problem::new("cached-data", ids, message, next.unwrap_or_default())
    };
    Ok(kinds.into_values().map(problem).collect())
}
