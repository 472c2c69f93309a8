"""What Windows and macOS do differently. `make test-windows` runs these under Wine."""

import os
import shutil
import sqlite3
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import progcache
from progcache import drivers, unpatched
from progcache.settings import Settings
from progcache.store import location
from progcache.store.journal import count_build, journal_line
from progcache.store.stats import stats_of
from progcache.store.write import Store
from progcache.system import scratch, users
from progcache.system.processes import detach
from tests.harness import WINDOWS, need
from tests.inside import INCLUDING, build, kernel_of, seen, wait_for
from tools.machine import finish, wait_until, workers_of

on_windows = pytest.mark.skipif(not WINDOWS, reason="needs Windows")


def damage(store):
    """Damages the database in place. Only a program that reads binaries notices."""
    with closing(sqlite3.connect(store / "store.sqlite")) as database:
        database.execute("ALTER TABLE binaries RENAME COLUMN vendor_binary TO lost")


def test_a_store_is_set_aside_with_several_connections_of_ours_open(machine):
    def app():
        idle = progcache.Cache()
        results = [seen(build(kernel_of(1)))]
        idle.stats()
        damage(Path(os.environ["PROGCACHE_DIR"]))
        return results + [seen(build(kernel_of(1))) for _ in range(2)]

    assert machine.call(app) == [(1, "miss first-seen"), (1, "miss damaged-store"), (1, "hit")]
    assert (machine.store / "progcache-damaged.sqlite").exists()


@on_windows
def test_a_damaged_store_that_another_program_has_open_is_set_aside_after_it(machine):
    machine.build(kernel_of(1))
    damage(machine.store)
    with closing(sqlite3.connect(machine.store / "store.sqlite")) as other:
        other.execute("SELECT * FROM meta").fetchall()
        assert machine.build(kernel_of(1)) == (1, "bypass store-unusable")
        assert len(machine.warnings) == 1 and "no other program" in machine.warnings[0]
        assert "no other program" in machine.cli("verify", "--repair", status=1).stderr
    assert machine.build(kernel_of(1)) == (1, "miss damaged-store")
    assert machine.build(kernel_of(1)) == (1, "hit")


def test_processes_that_count_and_lock_at_once_lose_nothing_and_leave_no_lock(on):
    code = """if True:
        import os, pathlib
        from progcache.settings import load
        from progcache.store.journal import count_build, journal_line
        from progcache.store.write import Store
        store, total = Store(load()), pathlib.Path("total")
        print(flush=True), input()
        for _ in range(300):
            count_build(store.reader, journal_line("hit"))
        for _ in range(30):
            with store.lock("turn") as lock:
                assert lock.acquire(60)
                total.write_text(total.read_text() + "x")
    """
    machine = on()
    total = machine.write("total", "")
    with closing(Store(Settings(directory=str(machine.store)))) as store:
        store.ensure()
    processes = [machine.start("-c", code) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    for process in processes:
        finish(process)
    assert (machine.stats("hits"), total.read_text()) == ((900,), "x" * 90)
    assert not list(machine.store.glob("*.lock"))


def test_a_journal_that_is_open_elsewhere_is_renamed_later(tmp_path):
    with closing(Store(Settings(directory=str(tmp_path), max_size=400_000))) as store:

        def count():
            if count_build(store.reader, journal_line("hit")):
                store.fold_journal()

        count()
        with open(tmp_path / "progcache-uses.log", "rb"):
            for _ in range(150):  # past the journal's 6 kB
                count()
        for _ in range(10):
            count()
        store.catch_up()
        assert stats_of(store).hits == 161
    assert (tmp_path / "progcache-uses.log.old").exists()


def test_a_scratch_directory_stays_only_while_it_is_held(tmp_path):
    with scratch.temporary(str(tmp_path)) as work:
        scratch.sweep(str(tmp_path))
        assert os.path.isdir(work)
        shutil.copytree(work, tmp_path / f"{scratch.PREFIX}abandoned")
    assert os.listdir(tmp_path) == [f"{scratch.PREFIX}abandoned"]
    scratch.sweep(str(tmp_path))
    assert os.listdir(tmp_path) == []


@on_windows
def test_unc_paths_semicolons_and_quotes(machine, another, tmp_path):
    share = Path(need(os.path.isdir(r"\\server\share") and r"\\server\share", "a share"))
    share /= f"test {os.getpid()}"
    machine.env["PROGCACHE_DIR"] = f'"{share / "a;b"}"'  # `set` keeps the quotes
    assert [machine.build(kernel_of(1))[1] for _ in range(2)] == ["miss first-seen", "hit"]
    assert machine.json("stats")["per_host"]
    machine.cli("export", tmp_path / "c;d", "nothing")
    machine.cli("export", share / "b")
    new = another(PROGCACHE_BUNDLES=f'"{tmp_path / "c;d"}";{share / "b"};')
    assert (new.build(kernel_of(1)), new.warnings) == ((1, "hit"), [])
    shutil.rmtree(share)


@on_windows
def test_backslashes_in_options_and_includes(machine):
    def app():
        folder, results = os.path.abspath("inc"), []
        Path("inc/outer.h").write_text('#include "sub\\v.h"\n')
        code = INCLUDING.replace("v.h", "outer.h")
        for number in (1, 2, 2):
            Path("inc/sub/v.h").write_text(f"#define V {number}\n")
            results.append(seen(build(code, ["-I", folder])))
        return [*results, seen(build(code, ["-I", folder, "-I", "other\\", "-w"]))]

    machine.write("inc/sub/v.h", "")
    statuses = ["miss first-seen", "miss header-changed", "hit", "bypass opaque-option"]
    assert machine.call(app) == list(zip((1, 2, 2, 2), statuses, strict=True))


def test_a_console_that_is_not_utf_8(machine):
    def app():
        return seen(build(kernel_of(1), name="图é"))

    machine.call(app)
    for command in ("list", "explain"):
        assert "\\u56fe" in machine.cli(command, env={"PYTHONIOENCODING": "ascii"}).stdout


@on_windows
def test_the_worker_of_a_virtual_environment(machine):
    def app():
        # No PoCL is here, so Intel's driver is treated like it.
        drivers.ROWS = (drivers.INTEL_CPU._replace(binary_is_free=False),)
        result = seen(build(kernel_of(1)))
        wait_for("seen")
        return result

    venv.create(machine.home / "venv", system_site_packages=True)
    python = machine.home / "venv" / "Scripts" / "python.exe"
    program = machine.begin(app, python=python, env={"PYTHONWARNINGS": "error::ResourceWarning"})
    try:
        wait_until((machine.store / "progcache-worker.lock").exists)
        commands = [each.info["cmdline"] for each in workers_of(machine.store)]
    finally:
        machine.write("seen", "")
    assert [words[0] for words in commands if "worker.service" in words[2]] == [sys.executable]
    assert (machine.end(program), "Resource" in machine.stderr) == ((1, "miss first-seen"), False)
    wait_until(lambda: not workers_of(machine.store))
    assert machine.build(kernel_of(1)) == (1, "hit")
    assert not list(machine.store.glob("*.lock"))


@on_windows
def test_run_passes_on_arguments_and_the_exit_status(machine):
    code = "import sys; from tests.inside import *; cl.Program(context(), kernel_of(1)).build()"
    machine.write("my app.py", f"{code}; print(sys.argv[1:]); sys.exit(len(sys.argv) - 1)")
    words = ["a b", 'c"d', "e\\", "%PATH%", ""]
    assert machine.cli("run", "my app.py", *words, status=5).stdout == f"{words}\n"
    machine.cli("run", "--wait", "--require-hits", "my app.py")
    assert machine.stats("hits", "misses") == (1, 1)
    machine.write("crash.py", "import os; os._exit(-1073741819)")
    machine.cli("run", "crash.py", status=0xC0000005)


def test_doctor_does_not_wait_for_a_process_that_a_probe_leaves_behind(on):
    machine = on()
    linger = f"import os, time\nwhile os.path.exists({str(machine.home)!r}): time.sleep(0.1)"
    start = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {linger!r}], cwd='/')"
    code = f"""if True:
        from progcache.cli import doctor
        doctor.limits.PROBE_SECONDS = 30
        command = [{sys.executable!r}, "-c", {start + "; print({})"!r}]
        print(doctor._answer("it failed", command, {{}}))
    """
    assert machine.python("-c", code).stdout == "{}\n"


def test_apples_driver_is_bypassed(machine):
    def app():  # it cannot run here, so another driver gets its description
        drivers.driver_in = lambda *_, real=drivers.driver_in: real("", "Apple")
        return [seen(build(kernel_of(1))) for _ in range(2)]

    assert machine.call(app) == [(1, "bypass binary-is-source")] * 2
    assert machine.stats("entries") == (0,)


@pytest.mark.skipif(WINDOWS, reason="has no mounts")
def test_a_network_home_is_recognised_without_proc(monkeypatch):
    def absent(*_):
        raise FileNotFoundError

    made_up = [("/", "apfs"), ("/Volumes/my home", "smbfs")]
    mounts = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in made_up]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(location, "open", absent, raising=False)
    assert location.store_directory("/Users/ada") == "/Users/ada"
    assert location.store_directory("/Volumes/my home").startswith("/Volumes/my home/hosts/")


@pytest.mark.skipif(WINDOWS, reason="starts no shell")
def test_the_worker_gets_the_variables_that_apples_shell_loses(tmp_path, monkeypatch):
    def purging(command, env, real=subprocess.Popen, **options):
        return real(command, env={}, **options)

    monkeypatch.setattr(unpatched.copy_of("subprocess"), "Popen", purging)
    code = "import os; os.mkdir(os.environ['DYLD_LIBRARY_PATH'])"
    detach([sys.executable, "-c", code], {"DYLD_LIBRARY_PATH": f"{tmp_path}/a b"}, True)
    assert wait_until((tmp_path / "a b").exists, 30)


@pytest.mark.parametrize(
    ("access_list", "is_open"),
    [
        ("D:(A;ID;FA;;;SY)(A;ID;FA;;;BA)(A;ID;FA;;;S-1-5-21-1-2-3-1001)", False),  # in a profile
        ("D:AI(A;ID;FA;;;BA)(A;ID;0x1200a9;;;BU)(A;ID;0x1301bf;;;AU)", True),  # as in D:\\cache
        ("D:(A;;FR;;;WD)(D;;FW;;;WD)(A;;0x1200a9;;;BU)", False),
        ("D:(A;;FRFW;;;WD)", True),
        ("", False),
    ],
)
def test_who_may_write_on_windows(access_list, is_open):
    assert users.lets_a_crowd_write(access_list) == is_open


@on_windows
def test_on_windows_a_store_that_everyone_may_write_is_not_used(machine):
    import ctypes

    assert machine.build(kernel_of(1)) == (1, "miss first-seen")
    system, rights = ctypes.WinDLL("advapi32"), ctypes.c_void_p()
    parse = system.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(rights), None)
    assert system.SetFileSecurityW(str(machine.store / "store.sqlite"), 4, rights)
    assert machine.build(kernel_of(1)) == (1, "bypass store-untrusted")
