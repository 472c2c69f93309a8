"""The files of `make dist`, installed as users would. `make test-dist` runs these."""

import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import progcache
from progcache.system.environment import LAYER_LIBRARY
from tests.cli.test_any_command import BUILD, WHO
from tests.harness import need
from tools.dist import DIST, compiler_for
from tools.machine import ROOT

PRIMES, TOOLS = ROOT / "examples" / "primes.c", Path(sys.prefix, "bin")
# qemu-user starts a process only if its end raises SIGCHLD, so this one call is faked.
VISIBLE_CLONE = """
int clone(int (*)(void *), void *, int, void *, ...);
void *dlsym(void *, const char *);
int __clone(int (*function)(void *), void *stack, int flags, void *argument) {
    __typeof__(&clone) real = dlsym((void *)-1, "clone");
    return real(function, stack, flags | 17, argument);
}"""


def file(ending):
    (found,) = DIST.glob(f"progcache-{progcache.__version__}*{ending}")
    return found


def call(machine, *words, **options):
    return machine.python(*words[1:], python=words[0], **options)


def environment_with(machine, name, *packages, **variables):
    venv.create(folder := machine.home / name, with_pip=True, symlinks=True)
    install = ("-m", "pip", "install", "-q", "--no-compile", *packages)
    call(machine, folder / "bin" / "python", *install, env=variables)
    return folder / "bin"


def hits_the_second_time(machine, run, *command, **variables):
    expected = call(machine, *command, env=variables).stdout
    for flag in ("--wait", "--require-hits"):
        assert call(machine, run, "run", flag, *command, env=variables).stdout == expected
    assert machine.stats("hits", "misses") == (4, 4)


@pytest.fixture
def user(on):
    return on("oclgrind", PYTHONPATH=None)


@pytest.mark.parametrize("ending", ["x86_64.whl", "any.whl", ".tar.gz"])
def test_each_file_installs_and_caches(user, ending):
    call(user, "cc", PRIMES, "-o", "primes", "-l:libOpenCL.so.1")
    without_compiler = {} if ending == ".tar.gz" else {"PATH": user.home / "empty", "CC": None}
    command = environment_with(user, "env", file(ending), **without_compiler) / "progcache"
    if ending == "any.whl":
        assert "only pyopencl's builds" in call(user, command, "run", "./primes").stderr
    else:
        hits_the_second_time(user, command, "./primes", **without_compiler)
    for flag in ("--wait", "--require-hits"):
        done = call(user, command, "run", flag, user.write("app.py", BUILD), env=without_compiler)
        assert done.stdout == "7 True\n"


def test_the_x86_wheel_runs_on_glibc_2_17(on):
    machine, conda = on("pocl7", PYTHONPATH=None), Path(sys.prefix, "pocl7", "lib")
    (old,) = need(list(Path(sys.prefix).glob("glibc-2.17/*/sysroot/lib64")), "glibc 2.17")
    call(machine, *compiler_for("x86_64"), PRIMES, conda / "libOpenCL.so.1", "-o", "primes")
    command = environment_with(machine, "env", file("x86_64.whl")) / "progcache"
    linker = (old / "ld-2.17.so", "--library-path", f"{old}:{conda}")
    hits_the_second_time(machine, command, *linker, "./primes")


def test_the_aarch64_library_caches_under_qemu(user):
    """The program, its loader, Oclgrind and the layer are AArch64's. The helper is this Python."""
    system, cc = Path(sys.prefix, "aarch64"), compiler_for("aarch64")
    need(shutil.which("qemu-aarch64") and system.exists(), "qemu-user and an AArch64 system")
    loader = system / "usr/lib/aarch64-linux-gnu/libOpenCL.so.1"
    call(user, *cc, PRIMES, loader, "-Wl,--allow-shlib-undefined", "-o", "primes")
    call(user, *cc, "-shared", user.write("clone.c", VISIBLE_CLONE), "-o", "clone.so")
    with zipfile.ZipFile(file("aarch64.whl")) as wheel:
        library = wheel.extract(f"progcache/layer/{LAYER_LIBRARY}", user.home)
    icd = user.write("vendors/oclgrind.icd", f"{system}/usr/lib/oclgrind/liboclgrind-rt-icd.so")
    # With qemu's -L the program would have another root than the helper, and so get bypasses.
    folders = ":".join(map(str, system.glob("**/lib/aarch64-linux-gnu")))
    qemu = ("qemu-aarch64", next(system.glob("**/aarch64-linux-gnu/ld-linux-aarch64.so.1")))
    qemu += ("--library-path", f"{folders}:{system}/usr/lib/oclgrind")
    qemu += ("--preload", user.work / "clone.so", "./primes")
    plain = {"OCL_ICD_VENDORS": icd.parent, "PYTHONPATH": ROOT}
    layered = user.json("env", env=plain) | {"OPENCL_LAYERS": library, "OCL_ICD_FILENAMES": None}
    expected = call(user, *qemu, env=plain).stdout
    assert [call(user, *qemu, env=plain | layered).stdout for _ in range(2)] == [expected] * 2
    assert user.stats("hits", "misses") == (4, 4)


@pytest.mark.parametrize(("installer", "kind"), [("uv", "venv"), ("pipx", "conda")])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_tool_runs_scripts_in_the_active_environment(user, installer, kind, origin):
    commands, active = user.home / "commands", user.home / "active"
    source = file("x86_64.whl") if origin == "wheel" else f"git+{ROOT.as_uri()}"
    places = {"UV_TOOL_DIR": user.home / "tools", "UV_TOOL_BIN_DIR": commands}
    places |= {"PIPX_HOME": user.home / "tools", "PIPX_BIN_DIR": commands, "PIPX_MAN_DIR": commands}
    words = ("tool", "install") if installer == "uv" else ("install",)
    call(user, TOOLS / installer, *words, "--python", sys.executable, source, env=places)
    if kind == "conda":
        call(user, "micromamba", "create", "-qy", "-p", active, "-c", "conda-forge", "python=3.13")
    else:
        venv.create(active, with_pip=True, symlinks=True)
    call(user, active / "bin" / "python", "-m", "pip", "install", "-q", "pyopencl", "six")
    user.env["PATH"] = f"{active}/bin:{commands}:{user.env['PATH']}"

    script = user.write("app.py", f"import six\n{WHO}{BUILD}")
    for flag in ("--wait", "--require-hits"):
        done = call(user, "progcache", "run", flag, script)
        assert (done.stdout, done.stderr) == (f"{active} []\n7 False\n", "")
    said = call(user, "progcache", "enable")
    assert str(user.home / "tools") in said.stdout and f"not cover {active}" in said.stderr


def test_enable_needs_no_import_in_a_pth_file(user):
    later = need(next(Path(sys.prefix).glob("python-3.15/bin/python"), None), "Python 3.15")
    call(user, later, "-m", "venv", folder := user.home / "env")
    python = folder / "bin" / "python"
    call(user, python, "-m", "pip", "install", "-q", file("x86_64.whl"))
    Path(user.json("enable", python=python)["file"]).unlink()
    assert [call(user, python, "-c", BUILD).stdout for _ in range(2)] == ["7 True\n"] * 2
    assert user.stats("hits", "misses") == (1, 1)
