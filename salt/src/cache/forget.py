"""Has a master's cache driver forget the grains, pillar and mine data of some minions.

Salt's own Python runs it, with the master's config file and then the ids as arguments.
"""

from __future__ import annotations

import sys
from typing import Any

import salt.cache
import salt.config
import salt.utils.verify
import salt.version


def forget(opts: dict[str, Any], ids: set[str]) -> None:
    cache = salt.cache.factory(opts)
    is_preserved = opts["preserve_minion_cache"]
    if salt.version.__version_info__[0] < 3008:
        for minion in set() if is_preserved else ids:
            cache.flush(f"minions/{minion}")
        return

    banks = [(salt.cache.factory(opts, driver=opts["pillar.cache_driver"]), "pillar")]
    if not is_preserved:
        banks += [(cache, bank) for bank in ("grains", "pillar", "mine")]
    for driver, bank in banks:
        for key in keys_of(ids, driver, bank):
            driver.flush(bank, key)
        if keys_of(ids, driver, bank):
            sys.exit(f"the driver still lists their {bank}")


def keys_of(ids: set[str], driver: Any, bank: str) -> list[str]:
    """Pillar is also kept for each environment, as ID:ENV."""
    return [
        key
        for key in driver.list(bank)
        if key in ids or (bank == "pillar" and key.rpartition(":")[0] in ids)
    ]


if __name__ == "__main__":
    config = salt.config.master_config(sys.argv[1])
    # Any file that the driver makes must be the master's.
    salt.utils.verify.check_user(config["user"])
    forget(config, set(sys.argv[2:]))
