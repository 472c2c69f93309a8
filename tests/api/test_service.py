"""A long-running app: `kernels()` on every request, `warm`, and files edited while it runs."""

import os
import threading
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import progcache
from progcache import ProgramSource, limits
from tests.inside import (
    INCLUDING,
    KERNEL,
    build,
    context,
    count_driver_work,
    flush,
    hooked,
    kernel_of,
    raised,
    status,
    value,
    wait_for,
)
from tools.machine import wait_until

COUNTERS = {
    "global": "__global int n = 0;\n" + KERNEL.replace("V", "++n"),
    "static": KERNEL.replace("*out = V", "static __global int n = 0; *out = ++n"),
    "macro": "#define STATE(x) int x\nSTATE(n);\n" + KERNEL.replace("V", "++n"),
}
WITH_CONSTANTS = """__constant int table[] = {7, 8};
__kernel void k(__global int *out) {
    if (*out == -12345) printf("never %d", (int)sin((float)out[1]));
    *out = table[get_global_id(0)];
}"""


def launched(kernel):
    queue, result = cl.CommandQueue(kernel.context), np.zeros(1, np.int32)
    buffer = cl.Buffer(kernel.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=result)
    kernel(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, result, buffer)
    return int(result[0])


def request(source="m/a", options=None, owner=None):
    return launched(progcache.default_cache().kernels(owner or context(), source, options)["k"])


def with_directory(folder="kernels"):
    progcache.default_cache().registry.add_directory("m", folder)
    return progcache.default_cache()


@pytest.mark.core
@pytest.mark.one_case
def test_many_requests_make_one_program_and_new_kernels(each):
    each.write("kernels/a.cl", INCLUDING)
    each.write("kernels/v.h", "#define V 4\n")

    def app():
        def ask():
            asked.append(cache.kernels(owner, "m/a")["k"])

        cache, calls, owner, asked = with_directory(), count_driver_work(), context(), []
        threads = [threading.Thread(target=ask) for _ in range(6)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        first, values = list(calls), list(map(launched, asked))
        kernels = [cache.kernels(context(), "m/a")["k"] for _ in range(3)]
        handles = {k.int_ptr for k in kernels}, {k.program.int_ptr for k in kernels}
        is_idle = calls == first
        flush()
        return values, first.count("compile"), is_idle, *map(len, handles), cache.counts()[:3]

    assert each.call(app) == ([4] * 6, 1, True, 3, 1, (0, 1, 0))
    assert each.call(app) == ([4] * 6, 0, True, 3, 1, (1, 0, 0))
    assert each.stats("entries") == (1,)


def test_every_kind_of_edit_is_seen_by_the_next_request(major):
    major.write("kernels/a.cl", INCLUDING)
    major.write("kernels/v.h", "#define V 1\n")
    major.write("first/.keep", "")

    def app():
        def after(path, text):
            before = os.stat(path) if os.path.exists(path) else None
            Path(path).write_text(text)
            if before:  # the same size and time, as a quick save on a coarse clock leaves them
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            return request(options="-I first"), request(options="-I first")

        with_directory()
        return [
            after("kernels/v.h", "#define V 1\n"),
            after("kernels/v.h", "#define V 2\n"),
            after("first/v.h", "#define V 3\n"),
            after("kernels/a.cl", INCLUDING.replace("= V", "=-V")),
        ]

    assert major.call(app) == [(1, 1), (2, 2), (3, 3), (-3, -3)]


def test_a_header_from_memory_and_a_drivers_variable_are_seen_too(pocl):
    def app():
        registry, source = progcache.default_cache().registry, ProgramSource("m", "a", INCLUDING)
        values = []
        for number in (1, 2):
            registry.add_header("v.h", f"#define V {number}\n")
            values.append(request(source))
        os.environ["POCL_EXTRA_BUILD_FLAGS"] = "-DUNUSED"
        return values, status(progcache.default_cache().kernels(context(), source)["k"].program)

    assert pocl.call(app) == ([1, 2], "bypass variable-unsettled")


@pytest.mark.parametrize("options", ["", "-cl-std=CL2.0"])
def test_a_program_with_variables_is_never_shared(each, options):
    if each.driver.name == "rusticl" and options:
        pytest.skip("rusticl 22 aborts when a kernel of such a program is made, also without us")

    def app():
        def programs_of(code):
            source = ProgramSource("m", "a", code)
            if raised(hooked, code + " ", options):  # this driver or language has no such variables
                return 2
            kernels = [progcache.default_cache().kernels(context(), source, options) for _ in "ab"]
            return len({each["k"].program.int_ptr for each in kernels})

        found = [programs_of(code) for code in COUNTERS.values()]
        flush()
        return found

    assert each.call(app) == each.call(app) == [2] * len(COUNTERS)


def test_each_request_starts_with_fresh_variables(on):
    def app():
        source = ProgramSource("m", "a", COUNTERS["global"])
        values = [request(source, "-cl-std=CL2.0") for _ in range(3)]
        flush()
        return values

    machine = on("nvidia", "intel")
    assert machine.call(app) == machine.call(app) == [1, 1, 1]


def test_constants_and_strings_do_not_keep_a_program_from_being_shared(major):
    def app():
        source, cache = ProgramSource("m", "a", WITH_CONSTANTS), progcache.default_cache()
        values = [request(source) for _ in range(3)]
        flush()
        return values, cache.counts()[:3]

    assert [major.call(app) for _ in range(2)] == [([7] * 3, (0, 1, 0)), ([7] * 3, (1, 0, 0))]


def test_a_file_without_kernels_builds_and_has_none(each):
    each.write("kernels/helpers.cl", "int twice(int x) { return 2 * x; }")

    def app():
        cache = with_directory()
        failed = cache.warm(context()).result().failed
        hooked("int f(void);")
        found = cache.kernels(context(), "m/helpers")
        flush()
        return failed, found

    assert each.call(app) == each.call(app) == ({}, {})


def test_a_source_without_a_key_is_built_each_time(machine):
    def app():
        source = ProgramSource("m", "a", KERNEL.replace("V", "sizeof __TIME__"))
        return [request(source) for _ in range(2)], progcache.default_cache().counts().reasons

    assert machine.call(app) == ([9, 9], {"clock": 2})


def test_building_a_kernels_program_again_does_not_change_later_requests(major):
    def app():
        source = ProgramSource("m", "a", KERNEL)
        program = progcache.default_cache().kernels(context(), source, "-DV=1")["k"].program
        raised(program.build, "-DV=2")
        number = request(source, "-DV=1")
        flush()
        return number

    assert major.call(app) == major.call(app) == 1


@pytest.mark.core
def test_warm_build_and_kernels_have_one_entry(major):
    major.write("kernels/a.cl", kernel_of(5))

    def app():
        cache = with_directory()
        cache.warm(context()).result()
        values = request(), request()
        flush()
        own = cache.build(context(), "m/a")
        shared = cache.kernels(context(), "m/a")["k"].program
        return values, status(own), own.int_ptr != shared.int_ptr

    assert major.call(app) == ((5, 5), "hit", True)
    assert major.stats("entries", "misses") == (1, 1)


def test_one_bound_holds_for_warm_and_kernels_and_for_contexts(machine):
    def app():
        def driver_calls(*arguments):
            before = len(calls)
            request(source, *arguments)
            return len(calls) - before

        limits.READY_PROGRAMS, limits.READY_CONTEXTS = 2, 1
        source, cache = ProgramSource("m", "a", KERNEL), progcache.default_cache()
        cache.registry.add(source, ["-DV=1", "-DV=2"])
        cache.warm(context()).result()
        calls = count_driver_work()
        found = [driver_calls(f"-DV={n}") > 0 for n in (1, 3, 1, 2, 3)]
        other = cl.Context(context().devices)
        return found, [driver_calls("-DV=3", each) > 0 for each in (other, other, context())]

    assert machine.call(app) == ([False, True, False, True, True], [True, False, True])


def test_without_a_pattern_warm_readies_only_the_registrys_modules(machine):
    machine.write("kernels/a.cl", kernel_of(1))
    machine.build(kernel_of(2))

    def app(has_registry, *pattern):
        cache = with_directory() if has_registry else progcache.default_cache()
        warmed = cache.warm(context(), *pattern).result()
        return sorted(warmed.loaded + warmed.compiled)

    assert machine.call(app, True) == ["m/a"]
    assert machine.call(app, True, "*") == machine.call(app, False) == ["m/a", "test/k"]


def test_a_registered_directory_notices_new_and_deleted_files(machine):
    for name, number in (("a", 1), ("gone", 2), ("removed", 3)):
        machine.write(f"kernels/{name}.cl", kernel_of(number))

    def app():
        cache = with_directory()
        request("m/gone")
        cache.registry.remove("m/removed")
        os.unlink("kernels/gone.cl")
        os.mkdir("kernels/sub")
        Path("kernels/sub/new.cl").write_text(kernel_of(4))
        found = request("m/sub/new"), "m/gone" in cache.registry, raised(request, "m/gone")
        Path("kernels/later.cl").write_text(kernel_of(5))
        warmed = cache.warm(context()).result()
        return (
            *found,
            sorted(cache.registry),
            sorted(warmed.loaded + warmed.compiled),
            warmed.failed,
        )

    number, is_there, error, names, warmed, failed = machine.call(app)
    assert (number, is_there, failed) == (4, False, {})
    assert error.startswith("progcache.UnknownName")
    assert names == warmed == ["m/a", "m/later", "m/sub/new"]


def test_the_outcome_has_the_key_and_the_files_to_watch(machine):
    files = [
        machine.write("my kernels/a.cl", '#include "memory.h"\n#include <far.h>\n' + INCLUDING),
        machine.write("my kernels/v.h", "#define V 1\n"),
        machine.write("inc/far.h", ""),
    ]

    def app():
        cache = with_directory("my kernels")
        cache.registry.add_header("memory.h", "")
        built = cache.build(context(), "m/a", "-I inc")
        linked = cache.link(context(), [cache.compile(context(), "m/a", "-I inc")])
        others = hooked(kernel_of(1)), build(KERNEL.replace("V", "sizeof __TIME__"))
        os.chdir(os.sep)
        outcomes = map(progcache.outcome, (built, linked, *others))
        return [(each.key, sorted(each.files)) for each in outcomes]

    for _ in ("miss", "hit"):
        built, linked, plain, bypass = machine.call(app)
        assert built[1] == linked[1] == sorted(map(str, files))
        assert machine.json("show", built[0])["name"] == "a"
        assert plain[0] and (plain[1], bypass) == ([], (None, []))


def test_a_link_that_misses_has_the_files_of_an_object_that_hit(on):
    machine = on("intel")  # where the link compiles such an object again
    header = machine.write("v.h", "#define V 1\n")

    def app(options):
        cache = progcache.Cache()
        compiled = cache.compile(context(), ProgramSource("m", "a", INCLUDING), "-I .")
        linked = progcache.outcome(cache.link(context(), [compiled], options))
        return progcache.outcome(compiled).status, linked.status, list(linked.files)

    assert machine.call(app, "") == ("miss", "miss", [str(header)])
    assert machine.call(app, "-cl-fast-relaxed-math") == ("hit", "miss", [str(header)])


def test_an_error_names_the_users_file_and_line(each):
    first = each.write("my kernels/é.cl", "\ufeff// one\r\n// two\r\nint f(void);\r\n")
    second = each.write("my kernels/b.cl", '#include "bad.h"\n\nwrong two;\n')
    header = each.write("my kernels/bad.h", "\n\n\nwrong three;\n")

    def app():
        cache = with_directory("my kernels")
        joined = ProgramSource("x", "y", ["// text\n", Path(first), Path(second)])
        failed = cache.warm(context()).result().failed["m/b"]
        attempts = (cache.build, "m/b"), (cache.compile, "m/b"), (cache.build, joined)
        return [str(failed), *(raised(call, context(), source) for call, source in attempts)]

    first, second, header = map(str, (first, second, header))
    for error in each.call(app):
        assert f"{second}:3:1" in error and f"{header}:4:1" in error


@pytest.mark.slow
def test_entries_that_an_edit_has_superseded_have_not_failed(pocl):
    pocl.write("kernels/a.cl", INCLUDING)

    def app():
        with_directory()
        for number in range(3):
            Path("kernels/v.h").write_text(f"#define V {number}\n")
            assert request() == number
        wait_for("stop")
        os._exit(0)

    process = pocl.begin(app, env={"PROGCACHE_BACKGROUND": 0})
    wait_until(lambda: pocl.store.exists() and pocl.stats("misses") == (3,))
    pocl.write("kernels/v.h", "#define V 9\n")
    assert pocl.json("wait")["left"] == []
    pocl.write("stop", "")
    process.communicate()
    assert pocl.stats("failed", "pending") == (0, 0)
    assert "superseded" in {each["state"] for each in pocl.json("list")["entries"]}
    assert pocl.json("export", "a.bundle")["skipped"] == []


def test_a_program_that_warm_took_from_another_checkout_follows_this_ones_headers(machine):
    for checkout in ("old", "new"):
        machine.write(f"{checkout}/a.cl", INCLUDING)
        header = machine.write(f"{checkout}/v.h", "#define V 1\n")

    def app(checkout):
        cache = with_directory(checkout)
        cache.warm(context()).result()
        kernel = cache.kernels(context(), "m/a")["k"]
        Path("new/v.h").write_text(f"#define V {1 + (checkout == 'new')}\n")
        return launched(kernel), request(), progcache.outcome(kernel.program).files[-1]

    machine.call(app, "old")
    assert machine.call(app, "new") == (1, 2, str(header))


def test_warm_after_the_app_has_moved_readies_each_variant_once(major):
    major.write("old/a.cl", '#include "v.h"\n' + KERNEL.replace("V", "V + W"))
    major.write("old/v.h", "#define V 1\n#ifndef W\n#define W 0\n#endif\n")
    major.write("extra/v.h", "#define V 1\n#define W 7\n")

    def app(folder, *variants):
        warmed = with_directory(folder).warm(context()).result()
        calls = count_driver_work()
        values = [request(options=options) for options in variants]
        flush()
        return warmed.loaded, list(warmed.failed), values, bool(calls)

    assert major.call(app, "old", "", "-DW=2", "-I extra")[2] == [1, 3, 8]
    (major.work / "old").rename(major.work / "new")
    assert major.call(app, "new", "", "-DW=2", "-I extra") == (["m/a"] * 3, [], [1, 3, 8], False)
    major.write("extra/v.h", "nonsense")
    assert major.call(app, "new", "")[:3] == (["m/a"] * 2, [], [1])


@pytest.mark.slow
def test_with_pocls_own_cache_off_hits_do_not_share_their_variables(on):
    def app(door):
        return [value(door(COUNTERS["global"], "-cl-std=CL2.0")) for _ in range(3)]

    def plain(code, options):
        return cl.Program(context(), code).build(options)

    machine = on("pocl", POCL_KERNEL_CACHE=0)
    if machine.call(raised, plain, COUNTERS["global"], "-cl-std=CL2.0"):
        pytest.skip("this PoCL has no OpenCL C 2.0")
    assert [machine.call(app, door) for door in (plain, hooked, hooked)] == [[1, 1, 1]] * 3
