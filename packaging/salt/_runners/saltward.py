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


def _text(name: str, value: object) -> str:
    """Salt reads arguments as YAML, so the id 007 arrives as 7, which is another id."""
    if not isinstance(value, str):
        raise TypeError(f"{name} arrived as {value!r}. Quote it twice: '\"...\"'")
    return value


def _run(verb: str, minion: object = None, stdin: str = "", **flags: object) -> Any:
    command = [*__opts__.get("saltward", {}).get("command", ["saltward"])]
    command += [*verb.split(), "--json"]
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            command.append(flag)
        elif value is not None and value is not False:
            command.append(f"{flag}={_text(name, value)}")
    if minion is not None:
        command += ["--", _text("id", minion)]
    # Salt sets this for each call. It is "sudo_alice" under sudo.
    caller = str(globals().get("__user__", "UNKNOWN")).removeprefix("sudo_")
    done = subprocess.run(
        command,
        input=stdin,
        env={**os.environ, "SALTWARD_SALT_USER": caller},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if done.returncode == 0:
        return json.loads(done.stdout)
    # An orchestration reads the first of these, and salt-run the second.
    __context__["retcode"] = done.returncode
    usage = {
        "error": {"kind": "usage", "code": "usage", "message": done.stderr.strip()}
    }
    return {
        **(json.loads(done.stdout) if done.stdout else usage),
        "retcode": done.returncode,
    }


def _order(verb: str, minion: object, **flags: Any) -> Any:
    return _run(verb, _text("id", minion), yes=True, **flags)


def status() -> Any:
    """Sum up. It fails if something needs an operator."""
    return _run("status")


def list_(
    match: str | None = None,
    state: str | None = None,
    pool: str | None = None,
    unseen_for: str | None = None,
    address: str | None = None,
) -> Any:
    """
    List keys and holds.

    .. code-block:: bash

        salt-run saltward.list 'web*' state=held
    """
    return _run(
        "list",
        match=match,
        state=state,
        pool=pool,
        unseen_for=unseen_for,
        address=address,
    )


def show(id: str) -> Any:
    """Explain one id: what is so, why, and what fixes it."""
    return _run("show", _text("id", id))


def log(
    id: str | None = None, since: str | None = "1d", event: str | None = None
) -> Any:
    """Return what has happened, by default in the last day."""
    return _run("log", id, since=since, event=event)


def approve(
    id: str, fingerprint: str, reason: str | None = None, dry_run: bool = False
) -> Any:
    """
    Accept the held, pending or denied key with that fingerprint, in place of any other.

    .. code-block:: bash

        salt-run saltward.approve web1 e8:26:f7:ef:02:aa:4c:19 reason='ticket 4711'
    """
    key = _text("fingerprint", fingerprint)
    return _order("approve", id, fingerprint=key, reason=reason, dry_run=dry_run)


def decline(
    id: str, fingerprint: str, reason: str | None = None, dry_run: bool = False
) -> Any:
    """Refuse the held, pending or denied key with that fingerprint from now on."""
    key = _text("fingerprint", fingerprint)
    return _order("decline", id, fingerprint=key, reason=reason, dry_run=dry_run)


def admit(
    id: str,
    public_key: str,
    pool: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
) -> Any:
    """Accept the key of a machine that runs no agent. Give the text of its minion.pub."""
    key = _text("public_key", public_key)
    return _order(
        "admit",
        id,
        stdin=key,
        public_key="-",
        pool=pool,
        reason=reason,
        dry_run=dry_run,
    )


def retire(
    id: str,
    fingerprint: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
) -> Any:
    """Remove an id's key for good, and archive it."""
    return _order("retire", id, fingerprint=fingerprint, reason=reason, dry_run=dry_run)


def ban(
    id: str,
    fingerprint: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
) -> Any:
    """Remove and refuse an id with its key, or with a fingerprint only that key."""
    return _order("ban", id, fingerprint=fingerprint, reason=reason, dry_run=dry_run)


def restore(
    id: str,
    fingerprint: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
) -> Any:
    """Put an archived key back."""
    return _order(
        "restore", id, fingerprint=fingerprint, reason=reason, dry_run=dry_run
    )


def grant(
    id: str,
    pool: str | None = None,
    ttl: str | None = None,
    format: str | None = None,
    reason: str | None = None,
) -> Any:
    """
    Make a grant for one id. Like any return, it is on the event bus and in the job cache.

    .. code-block:: bash

        salt-run saltward.grant web1 pool=web ttl=10m format=cloud-init
    """
    return _run(
        "token create",
        id=_text("id", id),
        pool=pool,
        ttl=ttl,
        format=format,
        reason=reason,
    )
