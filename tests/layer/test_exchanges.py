"""What a program waits for: one exchange for a hit, and none for a build that is only counted."""

import os
import shutil
import sys
import time

import pytest

from progcache.store.journal import JOURNAL
from progcache.system.environment import LOADERS_LISTS
from tests.layer.native import counts, helper_with, plain, run, start, values
from tools.machine import finish, wait_until

KINDS = ("BEGIN", "REPLY", "LOAD", "OFFER", "ASK", "MEMORY_MAP", "DONE")
LOGGING = f"""
from progcache.layer import messages
names = {{getattr(messages, name): name for name in {KINDS}}}
def logged(method):
    def call(channel, kind, *body):
        result = method(channel, kind, *body)
        print(channel.number, names.get(kind), file=log, flush=True)
        return result
    return call
def numbered(channel, *arguments, make=messages.Channel.__init__, numbers=iter(range(1000))):
    make(channel, *arguments)
    channel.number = next(numbers)
    globals()["log"] = open("talks", "a")
Channel = messages.Channel
Channel.__init__ = numbered
Channel.send, Channel.receive = logged(Channel.send), logged(Channel.receive)
"""
ONE_EXCHANGE = ["BEGIN", "LOAD", "OFFER", "REPLY", "REPLY"]


def talks(machine, program, *situations, also=""):
    """The program's values, and the kinds of message of each of its builds."""
    output = run(machine, program, *situations, **helper_with(machine, LOGGING + also))
    machine.wait_for_counts()
    by_build = {}
    for line in (machine.work / "talks").read_text().splitlines():
        number, kind = line.split()
        by_build.setdefault(int(number), []).append(kind)
    return values(output), [by_build[number] for number in sorted(by_build)]


def warmed(machine, program, *situations):
    run(machine, program, *situations)
    machine.finish_entries()
    return machine


def test_a_hit_takes_one_exchange_once_its_device_is_known(each, program):
    habits, situations = program("habits"), ("one", "two", "one")
    found, (first, *later) = talks(warmed(each, habits, "one", "two"), habits, *situations)
    assert found == [1, 2, 1]
    assert first == ["BEGIN", "MEMORY_MAP", "REPLY", *["ASK", "REPLY"] * 2, *ONE_EXCHANGE[1:]]
    assert later == [ONE_EXCHANGE] * 2
    assert counts(each) == (3, 2, 0)


def test_an_answer_that_was_not_foreseen_takes_a_second_exchange(on, program):
    machine = on("pocl")  # its options are read back
    mistaken = """
from progcache.layer.compiler import LayerCompiler
def send_offer(self, hit, options, send=LayerCompiler._send_offer):
    return send(self, hit, options + b" -DOTHER")
LayerCompiler._send_offer = send_offer
"""
    habits = program("habits")
    found, builds = talks(warmed(machine, habits, "one"), habits, "one", "one", also=mistaken)
    assert (found, builds[1]) == ([1, 1], [*ONE_EXCHANGE, "DONE"])
    assert counts(machine) == (2, 1, 0)


def test_kernels_in_another_order_take_a_second_exchange_but_no_second_ending(machine, program):
    reordered = """
from progcache.layer import door
from progcache.layer.compiler import LayerCompiler
def send_offer(self, hit, options, send=LayerCompiler._send_offer):
    hit.kernels = b"other"
    return send(self, hit, options)
def ending_of(*arguments, make=door.ending_of):
    open("endings", "a", buffering=1).write("made\\n")
    return make(*arguments)
LayerCompiler._send_offer, door.ending_of = send_offer, ending_of
"""
    habits = program("habits")
    found, builds = talks(warmed(machine, habits, "one"), habits, "one", "one", also=reordered)
    assert (found, builds[1]) == ([1, 1], [*ONE_EXCHANGE, "DONE"])
    assert (machine.work / "endings").read_text() == "made\n" * 2


def test_a_forked_process_has_its_device_described_again(machine, program):
    """It may have started the driver itself, and got another device at the parent's address."""
    habits = program("habits")
    _, builds = talks(warmed(machine, habits, "forking"), habits, "forking")
    assert sorted("ASK" in kinds for kinds in builds) == [False, True, True]


def test_a_sub_device_is_described_at_each_build(on, program):
    machine, special = on("intel"), program("special")
    _, builds = talks(warmed(machine, special, "sub_devices"), special, "sub_devices")
    assert [kinds.count("ASK") for kinds in builds] == [2, 4]


COUNTING_AFTER_THE_END = """
import os, time
from progcache.core import tally
def count_build(*arguments, count=tally.count_build):
    while not os.path.exists("ended"):
        time.sleep(0.01)
    return count(*arguments)
tally.count_build = count_build
"""


@pytest.mark.slow
def test_a_count_that_hangs_holds_up_neither_the_program_nor_its_exit(machine, program, variant):
    habits = program("habits")
    warmed(machine, habits, "one")
    patient = variant("patient_for_pulses", LAYER_WAIT_SECONDS=1e6)
    variables = helper_with(machine, COUNTING_AFTER_THE_END) | dict.fromkeys(LOADERS_LISTS, patient)
    done = machine.python("one", "one", python=habits, env=machine.layered() | variables)
    machine.write("ended", "")
    assert (values(done.stdout), counts(machine)) == ([1, 1], (2, 1, 0))


def test_an_exit_does_not_wait_for_a_helper_that_has_died(machine, program, variant):
    dying = (
        "from progcache.core import tally\nimport os\ntally.count_build = lambda *_: os._exit(1)"
    )
    habits = program("habits")
    warmed(machine, habits, "one")
    patient = variant("patient_exit", LAYER_COUNT_SECONDS=1e6)
    variables = helper_with(machine, dying) | dict.fromkeys(LOADERS_LISTS, patient)
    done = machine.python("one", python=habits, env=machine.layered() | variables)
    assert (values(done.stdout), counts(machine)) == ([1], (0, 1, 0))


@pytest.fixture
def special(machine, program):
    plain(machine, program("special"), "saving")
    return program("special")


def test_a_build_that_is_only_counted_waits_for_no_helper_and_is_reported(
    machine, special, variant
):
    silent = "import os, time\nwhile not os.path.exists('ended'):\n    time.sleep(0.01)"
    patient = variant("patient", LAYER_SILENCE_SECONDS=1e6, LAYER_FIRST_PAUSE_SECONDS=0.0)
    variables = helper_with(machine, silent) | dict.fromkeys(LOADERS_LISTS, patient)
    command = ("env", *(f"{name}={value}" for name, value in variables.items()), special)
    done = machine.cli("run", "--require-hits", "--summary", *command, "loading", "loading")
    machine.write("ended", "")
    assert values(done.stdout) == [8, 8]
    assert "special loaded 2 programs" in done.stderr
    assert "0 hits, 0 compiles, 2 from the program's own binaries" in done.stderr
    assert machine.stats("reasons") == ({"own-binary": 2},)


def test_many_counted_builds_lose_no_count_and_cost_no_later_build_its_hit(machine, special):
    warmed(machine, special, "saving")
    run(machine, special, "saving", "loading_often", "saving")
    assert counts(machine) == (2, 1, 400)


def starts_a_helper(machine, *command, **variables):
    """Runs a program that loads its own binary."""
    (mark := machine.work / "started").unlink(missing_ok=True)
    marking = helper_with(machine, "open('started', 'w')")
    assert values(run(machine, *command, **marking, **variables))[0] == 8
    machine.wait_for_counts()
    return mark.exists()


def test_a_program_that_only_loads_binaries_needs_a_helper_only_once(machine, special):
    assert [starts_a_helper(machine, special, "loading") for _ in range(3)] == [True, False, False]
    assert machine.stats("bypasses", "reasons") == (3, {"own-binary": 3})
    assert machine.stats("modules")[0]["special"]["bypasses"] == 3
    summary = machine.cli("run", "--require-hits", "--summary", special, "loading").stderr
    assert "special loaded 1 program" in summary


def test_so_does_a_library_under_an_interpreter(machine, special, make):
    flags = ("-shared", "-fPIC", "-Dmain=enter", "special.c", "common.c", "-l:libOpenCL.so.1")
    script = f"""
import ctypes
ctypes.CDLL({str(make("libloads.so", *flags))!r}).enter(2, (ctypes.c_char_p * 3)(b"", b"loading"))
"""
    command = (sys.executable, "-c", script)
    assert [starts_a_helper(machine, *command) for _ in range(2)] == [True, False]
    assert "loads loaded 1 program" in machine.cli("run", "--summary", *command).stderr
    assert machine.stats("bypasses") == (3,)
    assert machine.stats("modules")[0]["loads"]["bypasses"] == 3


def test_a_build_from_source_is_cached_in_spite_of_a_permit_and_ends_it(machine, special):
    starts_a_helper(machine, special, "loading")
    assert list(machine.store.glob("progcache-permit-*"))
    run(machine, special, "loading", "saving")
    assert counts(machine) == (0, 1, 2)
    assert not list(machine.store.glob("progcache-permit-*"))


def _permit(machine):
    (path,) = machine.store.glob("progcache-permit-*")
    return path


def _write_config(machine):
    (folder := machine.home / "settings" / "progcache").mkdir(parents=True)
    (folder / "config.toml").write_text("readonly = true\n")


def _move_the_store(machine):
    machine.store = shutil.copytree(machine.store, machine.home / "copy")
    machine.env["PROGCACHE_DIR"] = str(machine.store)


def _append(path, data):
    path.write_bytes(path.read_bytes() + data)


CHANGES = {
    "a variable": lambda machine: machine.env.update(PROGCACHE_READONLY="1"),
    "a log": lambda machine: machine.env.update(PROGCACHE_LOG_FILE=str(machine.work / "log")),
    "config.toml": _write_config,
    "another store": _move_the_store,
    "others may write it": lambda machine: _permit(machine).chmod(0o620),
    "cut short": lambda machine: os.truncate(_permit(machine), 150),
    "no journal": lambda machine: (machine.store / JOURNAL).unlink(),
    "a foreign journal": lambda machine: (machine.store / JOURNAL).write_text("mine\n" * 20),
    "a full journal": lambda machine: _append(machine.store / JOURNAL, b"\n" * (1 << 20)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_helper_decides_again_after_a_change(machine, special, change):
    starts_a_helper(machine, special, "loading")
    CHANGES[change](machine)
    assert starts_a_helper(machine, special, "loading")


def test_a_limit_on_file_sizes_does_not_kill_a_program_with_a_permit(machine, special):
    starts_a_helper(machine, special, "loading")
    limited = ("prlimit", "--fsize=10", special, "loading")
    assert values(run(machine, *limited)) == [8]


def test_a_log_has_the_builds_that_are_only_counted(machine, special):
    for _ in range(2):
        done = machine.cli("run", special, "loading", env={"PROGCACHE_LOG": "info"})
        assert "bypass special/(no kernel): own-binary" in done.stderr


def test_so_has_a_log_that_config_toml_asks_for_from_the_second_run_on(machine, special):
    config = machine.write("config.toml", 'log = "info"\n')
    wait_until(lambda: time.time() > config.stat().st_ctime + 1)  # permits count in seconds
    for _ in range(2):
        done = finish(start(machine, special, "loading", PROGCACHE_CONFIG=config))
        machine.wait_for_counts()
    assert "bypass special/(no kernel): own-binary" in done.stderr


def test_an_idle_helper_prepares_for_a_miss_only_if_there_is_no_store(machine, program):
    telling = """
from progcache.layer import door
def prepare(self, prepare=door.Door.prepare):
    prepare(self)
    wanted = ("progcache.core.miss", "progcache.remote.folder")
    with open("draft", "w") as draft:
        print(*(name in sys.modules for name in wanted), file=draft)
    __import__("os").rename("draft", "imported")
door.Door.prepare = prepare
"""
    variables = helper_with(machine, telling) | {"PROGCACHE_REMOTE": machine.home / "shared"}
    for expected in ("True True\n", "False False\n"):
        process = start(machine, program("habits"), "opening", "pause_here", "one", **variables)
        wait_until((imported := machine.work / "imported").exists)
        assert imported.read_text() == expected
        assert values(finish(process).stdout) == [1]
        imported.unlink()


def test_a_helper_that_starts_late_takes_relative_paths_from_the_first_directory(machine, special):
    warmed(machine, special, "saving").cli("export", "kernels.bundle")
    machine.cli("purge")
    machine.env["PROGCACHE_BUNDLES"] = "kernels.bundle"
    assert [starts_a_helper(machine, special, "loading") for _ in range(2)] == [True, False]
    (machine.work / "moved").mkdir()
    run(machine, special, "change_directory", "saving")
    assert machine.stats("hits_from")[0]["bundle"] == 1


def test_a_store_at_a_relative_path_has_all_counts_of_a_program_that_moves(machine, special):
    shutil.copytree(machine.work, machine.home / "moved").rename(machine.work / "moved")
    machine.store, machine.env["PROGCACHE_DIR"] = machine.work / "near", "near"
    for _ in range(2):
        run(machine, special, "loading", "change_directory", "loading")
    wait_until(lambda: machine.stats("bypasses") == (4,), 30)
    assert not (machine.work / "moved" / "near").exists()
