"""The scenarios of faults that pass: outages, stopped processes, and shortages."""

import os
import resource
import signal
import subprocess
import time
from contextlib import closing, suppress
from itertools import count

import psutil

import progcache
from progcache import unpatched
from tools import relay, servers
from tools.machine import workers_of
from tools.stress import users
from tools.stress.store import STORE, command, sql, stored_keys
from tools.stress.users import at_random, build_all, start

_YEAR = 365 * 86400


def outages(seconds, chance, tally):
    """Four services build on and on, while their server fails and they or the worker are stopped.

    Afterwards every entry must reach the server, and each service must fetch again.
    """
    with closing(servers.Nginx()) as nginx, relay.unreliable(nginx.port) as link:
        others = {"PROGCACHE_DIR": "elsewhere", "PROGCACHE_REMOTE": nginx.url("open/a")}
        fetched = range(3000, 3000 + 4 * 3)
        tally.join(start(_with_variables, others, fetched))
        tally.collect()
        os.environ["PROGCACHE_REMOTE"] = nginx.url("open/a", port=link.port)
        end = time.monotonic() + seconds

        def numbers(place):
            for number in at_random(chance.random() + place, 24, lambda: time.monotonic() < end):
                second = int(end - time.monotonic())  # a new program a second keeps uploads going
                yield from (number, (2000 + 4 * second + place) * users.HEADERS)
            time.sleep(min(2 * seconds, 61))  # no pause after a failure is longer
            yield from fetched[place::4]

        services = [start(_build_and_flush, numbers(place)) for place in range(4)]
        while time.monotonic() < end:
            if not link.faults:
                link.faults.extend([chance.choice(["503", "cut", "late", "mute"])] * 3)
                tally["faults of the server"] += 3
            _stop_for_a_while(chance.choice([*services, *workers_of(STORE)]).pid, chance)
            tally["stops"] += 1
        tally["faults of the server"] -= len(link.faults)
        link.faults.clear()
        for service in services:
            tally.join(service)
        builds = tally.collect()
        # A service's first fetch may miss: it may have used up this minute's time for waiting.
        tally["unmended"] += sum(b["status"] != "hit" for b in builds if b["number"] in fetched[4:])
        arrived = {path.name[2:66] for path in (nginx.root / "open/a").glob("*.entry")}
        tally["lost"] += len(stored_keys() - arrived)
        users.wait_for_workers()
    del os.environ["PROGCACHE_REMOTE"]


def _with_variables(variables, numbers):
    os.environ.update(variables)
    _build_and_flush(numbers)


def _build_and_flush(numbers):
    build_all(numbers)
    assert progcache.default_cache().flush()


def _stop_for_a_while(pid, chance):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(chance.uniform(0.1, 2))
        os.kill(pid, signal.SIGCONT)


def shortages(amount, chance, tally):
    """Each round has a full disk, a wrong clock or few descriptors. Stored programs stay hits."""
    stored, new = range(3), count(users.HEADERS, users.HEADERS)
    tally.join(start(_build_and_flush, stored))
    tally.collect()
    rounds = [_wrong_clock, _few_descriptors] + [_full_disk] * os.path.ismount(STORE)
    for turn in range(amount):
        fault, number = rounds[turn % len(rounds)], next(new)
        fault(chance, tally, [number, *stored])
        tally[fault.__name__.replace("_", " ").strip()] += 1
        builds = tally.collect()
        if fault is not _few_descriptors:
            tally["unmended"] += sum(b["status"] != "hit" for b in builds if b["number"] in stored)
        tally.join(start(_build_and_flush, [number]))
        tally.collect()
        tally.join(start(build_all, [number, *stored]))
        tally["unmended"] += sum(build["status"] != "hit" for build in tally.collect())
    tally["lost"] += (STORE / "progcache-damaged.sqlite").exists()
    tally["unmended"] += command("verify").returncode


def _wrong_clock(chance, tally, numbers):
    def skewed(seconds, real=time.time):
        unpatched.time.time = lambda: real() + seconds
        build_all(numbers)

    tally.join(start(skewed, chance.choice([-30 * _YEAR, -3600, 3600, _YEAR])))


def _few_descriptors(chance, tally, numbers):
    def crowded(spare):
        def after_the_drivers_start():
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            for _ in range(256 - psutil.Process().num_fds() - spare):
                os.open(os.devnull, os.O_RDONLY)
            yield from numbers

        build_all(after_the_drivers_start())

    tally.join(start(crowded, chance.randrange(8, 24)))  # PoCL itself needs about six


def _full_disk(chance, tally, numbers):
    """Builds, and then a purge of all but the first program."""
    users.wait_for_workers()
    ballast = STORE / "ballast"
    subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=4096"], capture_output=True)
    os.truncate(ballast, ballast.stat().st_size - 4096 * chance.choice([0, 0, 4, 9, 20]))
    tally.join(start(build_all, numbers))
    tally["unmended"] += command("purge", "stress/[1-9]*").returncode
    users.wait_for_workers()
    ballast.unlink()
    tally["unmended"] += len(sql("SELECT 1 FROM entries WHERE name != '0'"))
