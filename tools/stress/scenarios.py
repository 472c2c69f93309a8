"""python -m tools.stress.scenarios NAME AMOUNT SEED WITHOUT prints one scenario's counts."""

import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

import progcache
from progcache.key import scan
from progcache.key.recall import Found
from progcache.remote import upkeep
from progcache.remote.urls import open_tier
from progcache.system import locks
from progcache.values.entry import Entry
from tools.machine import workers_of
from tools.stress import SECRET, strangers, users
from tools.stress.faults import outages, shortages
from tools.stress.store import STORE, command, sql, stored_keys
from tools.stress.users import Tally, at_random, build_all, start

SHARED = Path("shared").absolute()
STRANGERS = strangers.Strangers()
_SHORT = 12  # characters of a key in the table `gone`, which counts towards the size cap


def crowd(seconds, chance, tally):
    """Sixteen processes under a cap that forces evictions, and one that purges."""
    # On PoCL a binary comes from the worker, which gives way to such a crowd. So the usual programs
    # are stored and shared beforehand, and come back from the shared folder after an eviction.
    tally.join(start(build_all, range(12)))
    command("remote", "push")
    tally.collect()
    os.environ["PROGCACHE_MAX_SIZE"] = "400KiB"  # after the push, or it would lack entries
    sql("CREATE TABLE gone (key, reason)")
    sql(
        "CREATE TRIGGER audit AFTER INSERT ON removals "
        f"BEGIN INSERT INTO gone VALUES (substr(new.key, 1, {_SHORT}), new.reason); END"
    )
    end = time.monotonic() + seconds

    def going():
        return time.monotonic() < end

    def numbers(place):
        """Every fourth program is built only once, so that no rebuild can hide its loss."""
        yield place % 6  # at least one build, even if time is already up
        for turn, number in enumerate(at_random(chance.random() + place, 12, going)):
            yield number if turn % 4 else (100 + turn * 16 + place) * users.HEADERS

    def purge():
        for number in at_random(chance.random(), 4, going):
            progcache.default_cache().purge(f"stress/{number}")
            time.sleep(1)

    for process in [start(purge), *(start(build_all, numbers(place)) for place in range(16))]:
        tally.join(process)
    builds = tally.collect()
    # Read both tables in one statement: on PoCL the worker is still storing and evicting.
    known = sql(f"SELECT substr(key, 1, {_SHORT}) FROM entries UNION SELECT key FROM gone")
    tally["lost"] += len({key[:_SHORT] for key in kept(builds)} - {key for (key,) in known})
    tally.update(dict(sql("SELECT reason, count(*) FROM gone GROUP BY reason")))
    tally["unmended"] += command("verify").returncode


def kills(amount, chance, tally):
    """Builders and the worker die at random moments. Purges keep them compiling."""
    programs = 12
    tally.join(start(build_all, [0]))
    start_time = time.monotonic()
    tally.join(start(build_all, [programs]))
    longest_life = time.monotonic() - start_time
    while tally["kills"] < amount:
        if chance.random() < 0.5:
            with progcache.Cache() as cache:
                cache.purge(pattern := f"stress/{chance.randrange(programs // users.HEADERS)}")
            with closing(open_tier(str(SHARED))) as shared:
                upkeep.purge(shared, pattern, None, None, dry_run=False)
        tally.collect()
        before, ready = stored_keys(), users.processes.Semaphore(0)
        builders = [start(build_all, at_random(chance.random(), programs), ready) for _ in range(3)]
        for _ in builders:
            ready.acquire(timeout=60)
        for builder in builders:
            time.sleep(chance.uniform(0, longest_life) / 2)
            builder.kill()
            tally.join(builder, -signal.SIGKILL)
            tally["kills"] += 1
        if chance.random() < 0.3 and (workers := workers_of(STORE)):
            with suppress(psutil.NoSuchProcess):
                chance.choice(workers).kill()
                tally.update(["kills", "of them workers"])
        tally["lost"] += len((before | kept(tally.collect())) - stored_keys())
    tally["unmended"] += command("verify").returncode
    tally.join(start(build_all, range(programs)))
    tally.collect()
    command("warm")
    tally.join(start(build_all, range(programs)))
    tally["unmended"] += sum(build["status"] != "hit" for build in tally.collect())


def exceptions(amount, chance, tally):
    """Four processes, in each of whose builds an unexpected exception may strike."""
    tally.join(start(build_all, range(4)))
    before = stored_keys()

    def struck(seed):
        own = random.Random(seed)
        numbers = (own.randrange(4 + amount // 8) for _ in range(amount // 4))
        build_all(numbers, around=lambda: users.an_exception_somewhere(own))

    for process in [start(struck, chance.random()) for _ in range(4)]:
        tally.join(process)
    builds = tally.collect()
    tally["survived"] += sum(build["reason"] == "internal-error" for build in builds)
    tally["lost"] += len(before - stored_keys()) + (STORE / "progcache-damaged.sqlite").exists()
    tally["unmended"] += command("verify").returncode


def leftovers(tally):
    """Whatever has happened, the secret is nowhere, and a purge leaves nothing but the database."""
    command("export", "--recipes", "all.bundle")
    users.wait_for_workers()
    for path in (*STORE.iterdir(), *SHARED.iterdir(), Path("all.bundle")):
        tally["leaked"] += path.is_file() and SECRET.encode() in path.read_bytes()
    command("purge")
    command("purge", "--older-than", "0")
    for draft in SHARED.glob("*.draft"):  # of killed uploads, which go after a day
        os.utime(draft, (1e9, 1e9))
    os.environ["PROGCACHE_REMOTE"] = str(SHARED)
    command("remote", "purge", "--all")
    left = [*STORE.iterdir(), *SHARED.iterdir(), *Path(os.environ["TMPDIR"]).glob("progcache*/*")]
    kept_files = ("store.sqlite", "progcache-uses.", "progcache-store")
    litter = [path for path in left if not (path in STRANGERS or path.name.startswith(kept_files))]
    tally["littered"] += len(litter)
    if litter:
        print("left behind:", *litter, file=sys.stderr)


def corruptions(amount, chance, tally):
    """Each round damages a fresh copy of one store, then builds everything twice."""
    numbers, whole = range(4), Path("whole")
    tally.join(start(build_all, numbers))
    command("warm")
    users.wait_for_workers()
    command("remote", "purge", "--all")  # or the shared store would replace damaged entries
    os.environ["PROGCACHE_BACKGROUND"] = "0"
    with closing(sqlite3.connect(STORE / "store.sqlite")) as holder:
        holder.execute("UPDATE entries SET hits = hits + 1")
        holder.commit()
        tally.join(start(os.execv, "/bin/cp", ["cp", "-a", STORE, whole]))  # with its log
    tally.collect()
    for number in range(amount):
        shutil.rmtree(STORE)
        shutil.copytree(whole, STORE)
        one_entry = number % 4 == 0
        (damage_one_binary if one_entry else damage_a_file)(chance)
        tally.join(start(build_all, [*numbers, *numbers]))
        builds = tally.collect()
        first, second = builds[: len(numbers)], builds[len(numbers) :]
        missed = sum(build["status"] != "hit" for build in first)
        tally.update({"corruptions": 1, "noticed": int(missed > 0)})
        tally["touched"] += len(STRANGERS.touched())
        tally["lost"] += max(missed - 1, 0) * one_entry
        tally["unmended"] += sum(build["status"] == "bypass" for build in second)


def damage_one_binary(chance):
    """Changes the kernel's constant, so that the binary loads but is wrong, or else any bit."""
    key, binary = chance.choice(sql("SELECT key, vendor_binary FROM binaries ORDER BY rowid"))
    damaged = bytearray(binary.replace(b"\x00\xed\x5e", b"\x01\xed\x5e"))
    if damaged == binary:
        damaged[chance.randrange(len(damaged))] ^= 1 << chance.randrange(8)
    sql("UPDATE binaries SET vendor_binary = ? WHERE key = ?", bytes(damaged), key)


def damage_a_file(chance):
    files = sorted(
        path for path in STORE.iterdir() if path not in STRANGERS and path.stat().st_size
    )
    path = chance.choice(files + [STORE / "store.sqlite"] * len(files))
    data = bytearray(path.read_bytes())
    # Half of the time near the start of a page, where SQLite keeps its structure.
    at = chance.randrange(len(data))
    at = min(chance.choice([at, at - at % 4096 + chance.randrange(120)]), len(data) - 1)
    length = min(chance.choice([4, 64, 4096]), len(data) - at)
    match chance.choice(["bit", "bit", "bit", "junk", "junk", "zeros", "cut", "gone"]):
        case "bit":
            data[at] ^= 1 << chance.randrange(8)
        case "junk":
            data[at : at + length] = chance.randbytes(length)
        case "zeros":
            data[at : at + length] = bytes(length)
        case "cut":
            del data[at:]
        case "gone":
            return path.unlink()
    return path.write_bytes(data)


def kept(builds):
    return {key for build in builds if build["status"] == "miss" for key in build["keys"]}


def main(name, amount, seed, without):
    if without == "checksum":
        Entry.is_whole = lambda entry, key: True
    if without == "header-scan":
        scan.find_headers = lambda *_: (Found({}, (), (), ""), b"")
    if without == "lock-names":
        locks._FILE = ".*"
    os.environ["TMPDIR"] = tempfile.mkdtemp(dir=os.getcwd())
    os.environ["PROGCACHE_REMOTE"] = str(SHARED)
    STRANGERS.strew(STORE, strangers.IN_THE_STORE)
    STRANGERS.strew(SHARED, strangers.IN_THE_SHARED_FOLDER)
    STRANGERS.strew(os.environ["TMPDIR"], strangers.IN_THE_TEMPORARY_FOLDER)
    users.write_headers()
    tally = Tally()
    scenarios = (crowd, kills, exceptions, corruptions, outages, shortages)
    {each.__name__: each for each in scenarios}[name](int(amount), random.Random(seed), tally)
    if name != "corruptions":
        leftovers(tally)
    tally["touched"] += len(STRANGERS.touched())
    tally["without a hit"] += not tally["hits"]
    print(json.dumps(tally))


if __name__ == "__main__":
    main(*sys.argv[1:])
