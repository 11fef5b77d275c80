use super::options::Options;

/// How a master caches what it knows of minions. If only Salt can work a value out, the worst case is
/// assumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheOptions {
    /// Some of it is not in plain files, so only Salt can remove it.
    pub has_driver: bool,
    /// With `pillar_cache`, a minion is sent whatever pillar is cached under its id.
    pub serves_pillar: bool,
    /// With `memcache_expire_seconds`, each worker keeps a copy that nothing else can reach.
    pub is_in_workers: bool,
    /// Why the cache's files say nothing of minions, if that is so.
    pub lacks_history: Option<&'static str>,
}

impl CacheOptions {
    pub(super) fn of(options: &Options) -> Self {
        let is_files = |name| matches!(options.text(name), Ok(None | Some("" | "localfs")));
        let is_set = |name| options.flag(name, false).unwrap_or(true);
        Self {
            has_driver: !is_files("cache") || !is_files("pillar.cache_driver"),
            serves_pillar: is_set("pillar_cache"),
            is_in_workers: is_set("memcache_expire_seconds"),
            lacks_history: match options.flag("minion_data_cache", true) {
                _ if !is_files("cache") => Some("the master's cache has another driver than localfs"),
                Ok(true) => None,
                _ => Some("the master's minion_data_cache is off"),
            },
        }
    }
}
