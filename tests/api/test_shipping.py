"""Shipping an app: frozen by PyInstaller, with a bundle as package data, and `Cache.export`."""

import shutil
import sys
import zipfile
from importlib.resources import files
from importlib.util import find_spec

import pytest

import progcache
from progcache import Cache, ProgramSource
from tests.harness import WINDOWS, need
from tests.inside import build, context, kernel_of, raised, seen
from tools.machine import ROOT

APP = """
import pathlib, sys, numpy as np, pyopencl as cl, pyopencl.array, progcache
progcache.install()
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, cache = cl.CommandQueue(context), progcache.default_cache()
cache.registry.add_directory("app", pathlib.Path(__file__).with_name("kernels"))
assert not cache.warm(context).result().failed
numbers = pyopencl.array.to_device(queue, np.arange(3, dtype=np.int32)) * 2
cache.kernels(context, "app/add")["add"](queue, (3,), None, numbers.data, 10)
print(*numbers.get(), *cache.counts()[:3])
"""
TYPED = """
from importlib.resources import files
import progcache
cache = progcache.Cache(bundles=[files("app") / "kernels.bundle", "other.bundle"])
entries: int = cache.export("a.bundle", recipes=True).entries + cache.counts().hits
"""


@pytest.mark.long
@pytest.mark.parametrize("form", ["--onedir", "--onefile"])
def test_a_frozen_app_misses_once_and_then_hits(on, form):
    need(find_spec("PyInstaller"), "PyInstaller")
    maker = on()
    maker.write("app.py", APP)
    maker.write("kernels/one.h", "#define ONE 1\n")
    code = "__kernel void add(__global int *x, int n) { x[get_global_id(0)] += n * ONE; }"
    maker.write("kernels/add.cl", '#include "one.h"\n' + code)
    # No flag is for progcache. The last two only shorten this test.
    flags = "--add-data kernels:kernels --exclude-module scipy --exclude-module matplotlib"
    maker.python("-m", "PyInstaller", form, *flags.split(), "app.py")
    app = maker.work / "dist" / "app" / ("app" if form == "--onedir" else "")

    for machine in (on("pocl"), on("nvidia", "intel")):
        runs = [machine.python(python=app, env={"PYTHONPATH": None}) for _ in range(2)]
        assert [run.stdout for run in runs] == ["10 12 14 0 2 0\n", "10 12 14 2 0 0\n"]
        assert "progcache" not in runs[0].stderr + runs[1].stderr

    upgraded = on("pocl")
    shutil.copytree(ROOT / "tests" / "release" / "fixtures" / "store", upgraded.store)
    assert upgraded.python(python=app).stdout == "10 12 14 0 2 0\n"
    assert upgraded.sql("SELECT value FROM meta WHERE name = 'format'") == [("3",)]


@pytest.mark.parametrize("place", ["folder", "app.zip"])
def test_a_bundle_may_be_package_data(another, place):
    def app(name):
        sys.path.insert(0, place)
        cache = Cache(bundles=[files("shop") / name], readonly=True)
        result = seen(cache.build(context(), ProgramSource("test", "k", kernel_of(3))))
        return result, cache.counts().hits

    maker, user = another(), another()
    maker.build(kernel_of(3))
    package = user.write("folder/shop/__init__.py", "").parent
    maker.cli("export", package / "kernels.bundle")
    with zipfile.ZipFile(user.work / "app.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in package.iterdir():
            archive.write(file, f"shop/{file.name}")
    assert user.call(app, "kernels.bundle") == ((3, "hit"), 1)
    assert user.call(app, "absent.bundle") == ((3, "miss read-only"), 0)
    assert "absent.bundle does not exist" in user.warnings[0]


@pytest.mark.long
def test_mypy_accepts_package_data_as_a_bundle(on):
    need(find_spec("mypy"), "mypy")
    machine = on(MYPYPATH=ROOT)
    machine.python(
        "-m", "mypy", "--strict", "--follow-imports=silent", machine.write("a.py", TYPED)
    )


@pytest.mark.core
def test_export_from_the_app_has_what_it_has_just_built(major, on):
    def app():
        programs = [build(kernel_of(1)), build(kernel_of(2), name="other")]
        values = [seen(program)[0] for program in programs]
        cache = progcache.default_cache()
        exported = cache.export("app.bundle", "test/k", recipes=True)
        return values, exported.entries, exported.skipped, raised(cache.export, "app.bundle")

    values, entries, skipped, error = major.call(app)
    assert (values, entries, skipped) == ([1, 2], 1, []) and "holds source text" in error
    new = on(major.driver.name, PROGCACHE_BUNDLES=major.work / "app.bundle")
    assert new.build(kernel_of(1)) == (1, "hit")


@pytest.mark.parametrize("flags", [[], ["--recipes"]])
@pytest.mark.slow
def test_one_store_always_exports_to_the_same_bytes(machine, flags):
    def use(*numbers):
        return [seen(build(kernel_of(n), name=f"k{n}"))[0] for n in numbers]

    def exported(name):
        machine.cli("export", name, *flags)
        return (machine.work / name).read_bytes()

    if not WINDOWS:  # Wine cannot load the library that signs
        machine.cli("keygen", "ci.key")
        machine.env |= {"PROGCACHE_SIGNING_KEY": "ci.key", "PROGCACHE_TRUSTED_KEYS": "ci.key.pub"}
    machine.call(use, *range(12))
    machine.cli("stats")  # folds the uses in
    at_noon = "UPDATE entries SET last_used = 20000.5 * 86400 + rowid * ?, hits = hits + 1"
    machine.sql(at_noon, 1)
    first = exported("a.bundle")
    machine.sql(at_noon, -60)  # as later hits on that day would, whenever this test runs
    machine.cli("export", "c.bundle", "test/k1*", *flags)
    assert first == exported("b.bundle") == exported("a.bundle") == exported("c.bundle")
    machine.cli("purge")
    machine.cli("import", "a.bundle")
    assert exported("d.bundle") == first
