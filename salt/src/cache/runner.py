"""A Salt runner that has the master's cache driver forget some minions."""

from __future__ import annotations

import json
from typing import Any

import salt.cache
import salt.version

# Salt's loader supplies it.
__opts__: dict[str, Any]


def forget(path: str) -> str:
    """Flush the grains, pillar and mine data of the ids in a JSON file."""
    with open(path, encoding="utf-8") as file:
        ids = set(json.load(file))
    opts = __opts__  # noqa: F821
    cache = salt.cache.factory(opts)
    is_preserved = opts["preserve_minion_cache"]

    if salt.version.__version_info__[0] < 3008:
        for minion in [] if is_preserved else ids:
            cache.flush(f"minions/{minion}")
        return "forgotten"

    pillars = salt.cache.factory(opts, driver=opts["pillar.cache_driver"])
    banks = [(pillars, "pillar")]
    if not is_preserved:
        banks += [(cache, bank) for bank in ("grains", "pillar", "mine")]
    for driver, bank in banks:
        for key in _keys_of(ids, driver, bank):
            driver.flush(bank, key)
        if _keys_of(ids, driver, bank):
            return f"the driver still lists their {bank}"
    return "forgotten"


def _keys_of(ids: set[str], driver: Any, bank: str) -> list[str]:
    """Pillar is also kept for each environment, as ID:ENV."""
    return [
        key
        for key in driver.list(bank)
        if key in ids or (bank == "pillar" and key.rpartition(":")[0] in ids)
    ]
