"""A miss, then a hit, through both doors."""

import sys
import warnings

import pyopencl as cl
import pytest

import progcache
from progcache.values.entry import Entry
from tests.inside import KERNEL, build, context, flush, hooked, kernel_of, raised, seen, status


@pytest.mark.core
def test_second_process_has_a_counted_hit_through_either_door(each):
    def app():
        results = [seen(door(KERNEL, "-DV=7")) for door in (build, hooked)]
        flush()
        return results

    assert each.call(app) == [(7, "miss first-seen")] * 2
    each.empty_driver_caches()
    assert each.call(app) == [(7, "hit")] * 2
    assert each.stats("entries", "pending", "hits", "misses", "bypasses") == (2, 0, 2, 2, 0)
    assert each.warnings == []


def test_every_ingredient_is_in_the_key(machine):
    def app():
        def built(module="m", name="n", code=KERNEL, code_hash=None, options="-DV=1 -DW"):
            source = progcache.ProgramSource(module, name, code, code_hash)
            return seen(progcache.build(context(), source, options))

        return [
            built(),
            built(module="other"),
            built(name="other"),
            built(code=KERNEL + " "),
            built(code_hash="1"),
            built(code=kernel_of(3), code_hash="1"),
            built(options="-DV=2 -DW"),
            built(options="-DW -DV=1"),
            built(options=["-DV=1", "-DW"]),
        ]

    assert machine.call(app) == [
        *[(1, "miss first-seen")] * 3,
        *[(1, "miss source-changed")] * 2,
        (3, "miss source-changed"),
        (2, "miss options-changed"),
        (1, "miss options-changed"),
        (1, "hit"),
    ]


def test_a_run_of_hits_and_a_first_run_import_no_heavy_library(machine):
    def app():
        result = seen(hooked(kernel_of(1)))
        return result, [m for m in ("sqlalchemy", "alembic", "rich", "psycopg") if m in sys.modules]

    assert machine.call(app) == ((1, "miss first-seen"), [])
    assert machine.call(app) == ((1, "hit"), [])


def test_a_binary_that_the_driver_refuses_is_replaced(each):
    if each.driver.name == "rusticl":
        pytest.skip("rusticl aborts on any binary but its own")
    each.build(kernel_of(4))
    ((key, *parts),) = each.sql("SELECT key, kernels, log, facts FROM binaries")
    junk = Entry("", *parts, b"no binary at all" * 9, b"", 0).sealed(key)
    each.sql(
        "UPDATE binaries SET vendor_binary = ?, machine_code = x'', checksum = ?",
        *(junk.binary, junk.checksum),
    )
    assert each.build(kernel_of(4)) == (4, "miss refused")
    assert each.build(kernel_of(4)) == (4, "hit")


def test_a_binary_without_the_expected_kernel_is_replaced(machine):
    machine.build(kernel_of(4))
    ((key, _, *parts),) = machine.sql(
        "SELECT key, kernels, log, facts, vendor_binary, machine_code FROM binaries"
    )
    entry = Entry("", b"k;lost", *parts, 0).sealed(key)
    machine.sql("UPDATE binaries SET kernels = ?, checksum = ?", entry.kernels, entry.checksum)
    assert machine.build(kernel_of(4)) == (4, "miss refused")
    assert machine.build(kernel_of(4)) == (4, "hit")


@pytest.mark.parametrize("at_once", [True, False], ids=["at-once", "in-the-next-build"])
def test_a_driver_that_keeps_refusing_its_own_binary_is_remembered(machine, at_once):
    def app():
        # No driver here does this, so its refusal is faked.
        from progcache.core import compilation, lookup

        loads = []
        # `compilation` loads a binary on trial before storing it; `lookup` loads it later.
        (compilation if at_once else lookup).load_binaries = lambda *_, **__: loads.append(1)
        return [seen(build(kernel_of(4))) for _ in range(5)], len(loads)

    results, loads = machine.call(app)
    assert [number for number, _ in results] == [4] * 5
    assert results[2:] == [(4, "bypass keeps-refusing")] * 3
    assert loads == (1 if at_once else 2)


def test_building_a_hit_again_starts_from_its_source(each):
    each.build(KERNEL, "-DV=1", door="hooked")

    def app():
        program = hooked(KERNEL, "-DV=1")
        first, known = status(program), {program}
        second = seen(program.build("-DV=2"))[0]
        unhooked = hooked(KERNEL, "-DV=1")
        progcache.uninstall()
        return first, second, program in known, seen(unhooked.build("-DV=3"))

    assert each.call(app) == ("hit", 2, True, (3, "bypass handle-in-use"))


def test_a_syntax_error_is_pyopencls_own_and_stores_nothing(each):
    def app():
        def failure(code):
            program = cl.Program(context(), code)
            error = raised(program.build)
            log = program.get_build_info(context().devices[0], cl.program_build_info.LOG)
            return error.partition("\n")[0], "undeclared" in error, "undeclared" in log

        plain = failure(KERNEL)
        progcache.install()
        return plain, failure(KERNEL), failure(KERNEL.encode()), raised(build, KERNEL)

    plain, text, binary, explicit = each.call(app)
    assert text == binary == (plain[0], True, True)
    assert plain[0].startswith("pyopencl.RuntimeError: clBuildProgram failed")
    assert explicit.startswith(plain[0]) and "undeclared" in explicit
    assert each.stats("entries", "pending", "failed") == (0, 0, 0)


def test_compiler_warnings_keep_their_text_and_module(each):
    def app(cached):
        def caught(code, silenced):
            with warnings.catch_warnings(record=True) as found:
                warnings.simplefilter("always")
                if silenced:
                    warnings.filterwarnings(
                        "ignore", category=cl.CompilerWarning, module="pyopencl"
                    )
                cl.Program(context(), code).build()
            return [(each.category.__name__, str(each.message), each.filename) for each in found]

        if cached:
            progcache.install()
        codes = (kernel_of(1), "#warning careful\n" + kernel_of(1))
        results = [caught(code, silenced) for code in codes for silenced in (False, True)]
        flush()
        return results

    plain = each.call(app, False, env={"PYOPENCL_NO_CACHE": 1})
    each.empty_driver_caches()
    assert each.call(app, True)[::2] == plain[::2]
    assert each.call(app, True) == plain
    assert plain[1] == plain[3] == []
    assert each.stats("hits")[0] >= 4


def test_bad_arguments_get_one_clear_message(machine):
    def app():
        source, cache = progcache.ProgramSource("m", "n", KERNEL), progcache.default_cache()
        return [
            raised(progcache.build, None, source),
            raised(progcache.build, context(), KERNEL),
            raised(progcache.build, context(), 3),
            raised(progcache.build, context(), source, [3]),
            raised(progcache.build, context(), source, '-D"'),
            raised(progcache.build, context(), source, None, context().devices[0]),
            raised(progcache.ProgramSource, "a/b", "n", KERNEL),
            raised(progcache.ProgramSource, "m", "n", None),
            raised(progcache.install, "cache"),
            raised(cache.purge, older_than="soon"),
            raised(cache.flush, "1"),
            progcache.outcome(cl.Program(context(), KERNEL)),
        ]

    *errors, foreign = machine.call(app)
    causes = ["context", "ProgramSource(", "source must", "option", "split", "devices", "'/'"]
    for error, cause in zip(errors, [*causes, "code", "cache", "duration", "timeout"], strict=True):
        assert error.startswith("progcache.") and cause in error
    assert foreign is None


def test_only_the_documented_names_are_offered():
    types = (
        "Cache Counts DeviceInfo Error Exported Outcome ProgramSource Purged Registry Stats Warmed"
    )
    assert progcache.__all__ == f"{types} build default_cache install outcome uninstall".split()
    assert all(getattr(progcache, name) for name in progcache.__all__)


def test_disabled_means_plain_pyopencl(machine):
    off = {"PROGCACHE_DISABLE": "Yes"}
    assert machine.build(kernel_of(1), door="hooked", env=off) == (1, None)
    assert machine.build(kernel_of(1), env=off) == (1, "bypass disabled")
    assert not machine.store.exists()
