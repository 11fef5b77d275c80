"""Makes up the machines of `make demo-web` that do not exist.

    sample_fleet.py found|month|backdate|present MASTER_ROOT SERVER_TOML

It runs in Salt's own Python. Nobody has the private halves of these keys.
"""

import os
import random
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import msgpack
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

DAY = 86_400
STEP, ROOT, SETTINGS = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
RANDOM = random.Random(STEP)
SYSTEMS = [("Debian", "12"), ("Ubuntu", "24.04"), ("Rocky", "9.4")]
WINDOWS = ("Windows", "2022Server")


def public_key() -> bytes:
    modulus = RANDOM.getrandbits(2048) | 1 << 2047 | 1
    key = rsa.RSAPublicNumbers(65_537, modulus).public_key()
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return bytes(key.public_bytes(serialization.Encoding.PEM, form))


def write(path: Path, contents: bytes, days_ago: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    os.utime(path, (time.time() - days_ago * DAY,) * 2)


def place(folder: str, minion: str, days_ago: float) -> None:
    write(ROOT / "etc/salt/pki/master" / folder / minion, public_key(), days_ago)


def cache_grains(minion: str, days_ago: float) -> None:
    system = WINDOWS if minion.startswith("win") else RANDOM.choice(SYSTEMS)
    grains = {
        "os": system[0],
        "osrelease": system[1],
        "fqdn": f"{minion}.example.com",
        "saltversion": RANDOM.choice(["3006.29", "3007.16", "3008.4"]),
        "ipv4": [f"10.20.{RANDOM.randrange(8)}.{RANDOM.randrange(2, 250)}"],
    }
    path = ROOT / f"var/cache/salt/master/grains/{minion}.p"
    write(path, msgpack.packb(grains), days_ago)


def saltward(*words: str, stdin: bytes = b"") -> str:
    options = ["--config", SETTINGS, "--state-dir", str(ROOT / "saltward"), "--yes"]
    command = ["saltward", *words, *options]
    done = subprocess.run(command, input=stdin, capture_output=True, check=True)
    return done.stdout.decode()


def found() -> None:
    """What the master had before saltward came."""
    for kind, count in [("legacy", 14), ("win", 9), ("mail", 2), ("backup", 2)]:
        for minion in (f"{kind}-{number:02}" for number in range(1, count + 1)):
            place("minions", minion, 500)
            ages = [45, 90, 400] if kind == "legacy" else [0.02, 0.3, 0.6, 3]
            cache_grains(minion, RANDOM.choice(ages))


def month() -> None:
    """Build machines that come and go, one of which is stolen."""
    running: list[str] = []
    for minion in (f"ci-{number:03}" for number in range(1, 121)):
        saltward("admit", minion, "--public-key=-", "--pool=ci", stdin=public_key())
        running.append(minion)
        while len(running) > 12 and RANDOM.random() < 0.42:
            saltward("retire", running.pop(0), "--reason=its build is over")
    saltward("ban", running[0], "--reason=its disk image has leaked")


def backdate() -> None:
    """Spreads what has happened over the last month. The server must be stopped."""
    with sqlite3.connect(ROOT / "saltward/registry.db") as registry:
        query = "SELECT seq, event FROM log ORDER BY seq DESC"
        when = time.time()
        for seq, event in registry.execute(query).fetchall():
            if event in ("accepted", "retired"):
                when -= RANDOM.expovariate(7 / DAY)
            registry.execute("UPDATE log SET time = ? WHERE seq = ?", (int(when), seq))
        registry.execute(
            "UPDATE incarnations SET accepted_at = (SELECT time FROM log WHERE seq = began),"
            " ended_at = (SELECT time FROM log WHERE seq = ended) WHERE pool = 'ci'"
        )
        query = "SELECT minion, accepted_at FROM incarnations WHERE pool = 'ci' AND ending IS NULL"
        for minion, accepted_at in registry.execute(query).fetchall():
            cache_grains(minion, (time.time() - accepted_at) / DAY)


def present() -> None:
    """Keys that wait, and the facts of the agents that have no minion."""
    place("minions_pre", "laptop-17", 0.1)
    place("minions_pre", "localhost", 12)
    place("minions_pre", "scanner", 2)
    saltward("decline", "scanner", "--reason=it is not ours")
    place("minions_denied", "win-04", 0.01)
    place("minions_rejected", "test-vm", 60)
    for minion in [
        "api-01",
        "api-02",
        "api-03",
        "api-04",
        "cache-01",
        "cache-02",
        "web-03",
    ]:
        cache_grains(minion, 0)


{"found": found, "month": month, "backdate": backdate, "present": present}[STEP]()
