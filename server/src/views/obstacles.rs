//! What on the master's disk keeps out a minion whose key is accepted.

use std::collections::BTreeMap;

use saltward_base::{Kind, Result, text};
use saltward_proto::MinionId;
use saltward_salt::obstacles::{self, Inspection, Obstacle};

use crate::api::Problem;
use crate::registry::Context;

/// For how many ids with odd files `status` looks for obstacles. `doctor` looks at all.
const MAX_SUSPECTS: usize = 2000;

/// Runs `look` where a hanging disk cannot stop the caller, and keeps what stops the master's release.
pub fn find(
    cx: &Context,
    look: impl FnOnce(&Inspection<'_>) -> Vec<Obstacle> + Send + 'static,
) -> Result<Vec<Obstacle>> {
    let running = cx.salt_answers.borrow().clone();
    let release = running.release;
    let found = cx.in_cache_folder(move |salt| match Inspection::of(salt, &running) {
        Ok(inspection) => look(&inspection),
        // Without a key store there is nothing to look at, and that is a problem of its own.
        Err(_) => Vec::new(),
    });
    let found = found.map_err(|hung| {
        let cause = "Salt's key store or cache gave no answer, so the master may be unable to sign anyone in";
        Kind::Unreachable.because(&hung.code, cause).next("Check their disks or mounts.")
    })?;
    Ok(obstacles::on_release(found, release))
}

/// Only `for_each_id` does it go over the whole key store.
pub fn problems(cx: &Context, for_each_id: bool) -> Vec<Problem> {
    let found = find(cx, move |inspection| {
        let mut found = inspection.whole_master();
        if for_each_id {
            found.extend(inspection.suspect_ids(MAX_SUSPECTS).iter().flat_map(|id| inspection.one_id(id)));
            found.extend(inspection.keys_left_behind());
        }
        found
    });
    let found = match found {
        Ok(found) => found,
        Err(hung) => return vec![Problem::from_failure("store-unusable", [], &hung)],
    };
    let mut problems = Vec::new();
    let mut by_code: BTreeMap<&str, Problem> = BTreeMap::new();
    for obstacle in found {
        match obstacle.id.clone() {
            None => problems.push(problem(obstacle)),
            Some(id) if cx.may_see(&id) => add_id(&mut by_code, id, obstacle),
            Some(_) => {}
        }
    }
    // One habit, such as linking keys, may be behind thousands.
    for mut problem in by_code.into_values() {
        if problem.ids.len() > 1 {
            let others = text::count(problem.ids.len() - 1, "other id");
            problem.message += &format!(". saltward doctor has the like for {others}");
        }
        problems.push(problem);
    }
    problems
}

fn add_id(by_code: &mut BTreeMap<&str, Problem>, id: MinionId, obstacle: Obstacle) {
    let ids = &mut by_code.entry(obstacle.code).or_insert_with(|| problem(obstacle)).ids;
    if ids.last() != Some(&id) {
        ids.push(id);
    }
}

pub fn problem(obstacle: Obstacle) -> Problem {
    Problem::new(obstacle.code, obstacle.id, obstacle.message, obstacle.fix)
}
