"""`progcache run` is `python` with the cache on."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyopencl as cl
import pytest

from tests.harness import result_of
from tests.inside import context, kernel_of, seen
from tools.machine import ROOT, finish

FLAGS = pytest.mark.parametrize("flags", [(), ("--wait",)], ids=["exec", "supervised"])
LOOK_AROUND = """
import os, signal, sys, __main__
print(sys.argv, sys.path, __name__, __main__.__file__, sorted(vars(__main__)), input())
print([signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)])
print("pyopencl" in sys.modules, sys.flags, file=sys.stderr)
"""


@FLAGS
@pytest.mark.parametrize(
    "ending",
    ["", "sys.exit(7)", "raise ValueError('boom')", "os.kill(os.getpid(), signal.SIGTERM)"],
)
def test_a_script_sees_what_it_sees_under_python(on, flags, ending):
    machine = on()
    machine.write("my dir/äpp.py", LOOK_AROUND + "sys.stdout.flush()\n" + ending)
    machine.write("module.py", LOOK_AROUND + "sys.stdout.flush()\n" + ending)
    for target in (["my dir/äpp.py"], ["-m", "module"]):
        words = [*target, "--wait", "-h", "a b", ""]
        plain = machine.python(*words, status=None, stdin="typed\n")
        ours = machine.cli("run", *flags, *words, status=plain.returncode, stdin="typed\n")
        assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)
        assert "typed" in ours.stdout


@FLAGS
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_a_signal_reaches_the_script(on, flags, number):
    machine = on()
    script = f"import signal, sys, time\nsignal.signal({int(number)}, lambda *_: sys.exit(42))\n"
    machine.write("app.py", script + "print(flush=True)\ntime.sleep(200)")  # until the signal
    process = machine.start("-m", "progcache", "run", *flags, "app.py", start_new_session=True)
    process.stdout.readline()
    process.send_signal(number)
    assert finish(process, None).returncode == 42


def test_a_sitecustomize_of_the_users_still_runs(on):
    machine = on()
    machine.write("site/sitecustomize.py", "MARK = 'mine'")
    machine.write("app.py", "import sitecustomize; print(sitecustomize.MARK)")
    path = {"PYTHONPATH": f"{machine.work}/site:{machine.env['PYTHONPATH']}"}
    assert machine.cli("run", "app.py", env=path).stdout == "mine\n"


@pytest.mark.slow
def test_a_script_may_set_driver_variables_before_it_imports_pyopencl(pocl):
    pocl.write(
        "app.py",
        "import os, sys\nos.environ['POCL_EXTRA_BUILD_FLAGS'] = sys.argv[1]\n"
        "from tests.inside import *\nprint(*seen(cl.Program(context(), KERNEL).build()))",
    )
    runs = [pocl.cli("run", "--wait", "app.py", f"-DV={number}").stdout for number in (1, 2, 1)]
    assert runs == ["1 miss first-seen\n", "2 miss variable-changed\n", "1 hit\n"]


def plain_build(number):
    return seen(cl.Program(context(), kernel_of(number)).build())


def test_child_processes_are_cached_and_require_hits_sees_them(machine):
    def app():
        from tests.cli.test_run import plain_build  # the pool sends a function by its name

        with multiprocessing.get_context("spawn").Pool(1) as pool:
            spawned = pool.apply(plain_build, (1,))
        code = (
            "from tests.inside import *; cl.Program(context(), kernel_of(os.getenv('N'))).build()"
        )
        subprocess.run([sys.executable, "-c", code], env=os.environ, check=True)
        return spawned

    script = machine.script(app)
    assert result_of(machine.cli("run", script, env={"N": 2})) == (1, "miss first-seen")
    assert result_of(machine.cli("run", "--require-hits", script, env={"N": 2})) == (1, "hit")
    failed = machine.cli("run", "--require-hits", script, env={"N": 3}, status=3)
    assert failed.stderr.splitlines()[1:] == ["  __main__/k: source changed"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "needs a script"), (["absent.py"], "no script absent.py"), (["--fast", "x"], "--fast")],
)
def test_bad_usage_gets_one_line(on, words, cause):
    (line,) = on().cli("run", *words, status=2).stderr.splitlines()
    assert cause in line


def test_the_summary_names_what_is_not_cached(machine):
    code = "from tests.inside import *; build(kernel_of('sizeof __TIME__')); build(kernel_of(1))"
    machine.write("app.py", code)
    first, last = machine.cli("run", "--summary", "app.py").stderr.splitlines()[-2:]
    assert first.startswith("progcache: not cached: test/k: ") and "__TIME__" in first
    assert last.startswith("progcache: 0 hits, 2 compiles")


def test_a_relative_store_does_not_follow_the_script(machine):
    machine.write(
        "sub/app.py",
        "import os\nos.chdir('sub')\nfrom tests.inside import *\nbuild(kernel_of(1))",
    )
    machine.cli("run", "sub/app.py", env={"PROGCACHE_DIR": "../store"})
    assert machine.stats("entries") == (1,)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("os.environ['PROGCACHE_DISABLE'] = '1'", "PROGCACHE_DISABLE"),
        ("os.environ['PROGCACHE_MAX_SIZE'] = 'lots'", "is not a size"),
        ("sys.path.insert(0, 'odd')", "other parameters"),
    ],
    ids=["disabled", "bad-setting", "another-pyopencl"],
)
def test_require_hits_fails_where_the_hook_steps_aside(machine, change, cause):
    odd = machine.work / "odd" / "pyopencl"
    shutil.copytree(Path(cl.__file__).parent, odd)
    for libraries in Path(cl.__file__).parents[1].glob("pyopencl[.-]*"):
        odd.with_name(libraries.name).symlink_to(libraries)
    with (odd / "__init__.py").open("a") as module:
        module.write("Program.build = lambda self, more=0, *, f=Program.build: f(self)\n")
    code = "from tests.inside import *; print(value(cl.Program(context(), kernel_of(4)).build()))"
    machine.write("app.py", f"import os, sys\n{change}\n{code}")
    done = machine.cli("run", "--require-hits", "app.py", status=3)
    assert done.stdout == "4\n" and cause in done.stderr.partition("were compiled")[2]


def test_disable_is_the_way_out_of_a_bad_setting(machine):
    machine.env |= {"PROGCACHE_DISABLE": "1", "PROGCACHE_MAX_SIZE": "lots", "PROGCACHE_LOG": "loud"}
    assert machine.build(kernel_of(1), door="hooked") == (1, None)
    assert machine.build(kernel_of(1)) == (1, "bypass disabled")
    assert machine.cli("run", machine.write("app.py", "print('ran')")).stdout == "ran\n"
    assert "is not a size" in machine.cli("purge", status=2).stderr


def test_a_program_that_uninstalls_us_keeps_its_status(on):
    machine = on("pocl", "nvidia", PROGCACHE_BACKGROUND=0)  # so that its entry is unfinished

    def app():
        cl.Program(context(), kernel_of(1)).build()
        shutil.rmtree("progcache")
        os._exit(7)

    shutil.copytree(ROOT / "progcache", machine.work / "progcache")  # which `python -m` finds first
    done = machine.cli("run", "--wait", "--summary", machine.script(app), status=7)
    assert "Traceback" not in done.stderr and "cannot wait for the entries" in done.stderr
