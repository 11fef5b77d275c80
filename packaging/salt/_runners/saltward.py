"""
Ask saltward from ``salt-run``, a reactor, an orchestration or salt-api.

Each function runs the ``saltward`` command and returns what ``--json`` prints. The log
names Salt's caller. Whoever Salt lets call a function can do all that it does, for any
id, so list the functions one by one in ``external_auth``.

The master's config can say where the command is::

    saltward:
      command: [/usr/bin/saltward, --state-dir, /var/lib/saltward]
"""

from __future__ import annotations

import json
import os
import subprocess
from typing import Any

# Salt's loader sets these.
__opts__: dict[str, Any] = {}
__context__: dict[str, Any] = {}

__func_alias__ = {"list_": "list"}


def _fail(reply: dict[str, Any], code: int) -> dict[str, Any]:
    # An orchestration reads the first of these, and salt-run the second.
    __context__["retcode"] = code
    return {**reply, "retcode": code}


def _usage(message: str) -> dict[str, Any]:
    return _fail({"error": {"kind": "usage", "code": "usage", "message": message}}, 2)


def _run(
    verb: list[str],
    optional: str,
    flags: dict[str, object],
    stdin: str = "",
    **own: object,
) -> Any:
    """Salt reports success if a runner raises TypeError, so arguments are checked here."""
    flags = {name: it for name, it in flags.items() if not name.startswith("__")}
    for name in flags.keys() - optional.split():
        return _usage(f"there is no argument {name}, only: {optional}")
    options, minion = [], []
    for name, value in {**flags, **own}.items():
        flag = "--" + name.replace("_", "-")
        if name == "dry_run":
            options += [flag] if value else []
        elif name == "yes":
            # The text "False" would count as true.
            if not isinstance(value, bool):
                return _usage(f"yes arrived as {value!r}. It must be True or False")
            options += [flag] if value else []
        # Salt reads arguments as YAML, so the id 007 arrives as 7, which is another id.
        elif not isinstance(value, str) and name != "reason":
            return _usage(f"{name} arrived as {value!r}. Quote it twice: '\"...\"'")
        elif name == "minion":
            minion = ["--", str(value)]
        else:
            options.append(f"{flag}={value}")
    command = __opts__.get("saltward", {}).get("command", ["saltward"])
    # Salt sets this for each call. It is "sudo_alice" under sudo.
    caller = str(globals().get("__user__", "UNKNOWN")).removeprefix("sudo_")
    done = subprocess.run(
        [*command, *verb, "--json", *options, *minion],
        input=stdin,
        env={**os.environ, "SALTWARD_SALT_USER": caller},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if not done.stdout:
        return _usage(done.stderr.strip())
    reply = json.loads(done.stdout)
    if not done.returncode:
        return reply
    if reply.get("error", {}).get("code") == "needs-yes":
        reply["error"]["next"] = "To go ahead all the same, add yes=True."
    return _fail(reply, done.returncode)


def status(**flags: object) -> Any:
    """Sum up. It fails if something needs an operator."""
    return _run(["status"], "", flags)


def list_(match: str = "*", **flags: object) -> Any:
    """
    List keys and holds. Also takes state, pool, unseen_for and address.

    .. code-block:: bash

        salt-run saltward.list 'web*' state=held
    """
    return _run(["list"], "state pool unseen_for address", flags, match=match)


def show(id: str, **flags: object) -> Any:
    """Explain one id: what is so, why, and what fixes it."""
    return _run(["show"], "", flags, minion=id)


def log(id: str | None = None, since: str = "1d", **flags: object) -> Any:
    """Return what has happened, by default in the last day. Also takes event and actor."""
    only: dict[str, Any] = {} if id is None else {"minion": id}
    return _run(["log"], "event actor", flags, since=since, **only)


def approve(id: str, fingerprint: str, **flags: object) -> Any:
    """
    Accept the held, pending or denied key with that fingerprint, in place of any other.
    Also takes reason and dry_run, like every function that changes keys. To replace a
    live or protected machine, it needs yes=True.

    .. code-block:: bash

        salt-run saltward.approve web1 e8:26:f7:ef:02:aa:4c:19 reason='ticket 4711'
    """
    return _run(
        ["approve"],
        "yes reason dry_run",
        flags,
        minion=id,
        fingerprint=fingerprint,
    )


def decline(id: str, fingerprint: str, **flags: object) -> Any:
    """Refuse the held, pending or denied key with that fingerprint from now on."""
    return _run(
        ["decline"],
        "reason dry_run",
        flags,
        minion=id,
        fingerprint=fingerprint,
    )


def admit(id: str, public_key: str, **flags: object) -> Any:
    """
    Accept the key of a machine that runs no agent. Also takes pool.

    .. code-block:: bash

        salt-run saltward.admit win1 public_key="$(xargs <minion.pub)"
    """
    verb = ["admit", "--public-key=-"]
    return _run(verb, "pool reason dry_run", flags, str(public_key), minion=id)


def retire(id: str, **flags: object) -> Any:
    """
    Remove an id's key for good, and archive it. Also takes fingerprint. For a protected
    key, it needs yes=True.
    """
    return _run(["retire"], "fingerprint yes reason dry_run", flags, minion=id)


def ban(id: str, **flags: object) -> Any:
    """Remove and refuse an id with its key, or with a fingerprint only that key."""
    return _run(["ban"], "fingerprint reason dry_run", flags, minion=id)


def restore(id: str, **flags: object) -> Any:
    """Put an archived key back. Also takes fingerprint and yes."""
    return _run(["restore"], "fingerprint yes reason dry_run", flags, minion=id)


def grant(id: str, **flags: object) -> Any:
    """
    Make a grant for one id. Like any return, it is on the event bus and in the job cache.

    .. code-block:: bash

        salt-run saltward.grant web1 pool=web ttl=10m format=cloud-init
    """
    return _run(["token", "create"], "pool ttl format reason", flags, id=id)
