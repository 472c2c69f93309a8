"""A cache that will never hit, and a pattern that matches nothing, each say so once."""

import shutil
import sys
import time

import pyopencl as cl

import progcache
from progcache import limits
from tests.inside import INCLUDING, build, context, flush, hooked, kernel_of, seen
from tests.worker.test_worker import NO_WORKER, TWO_DEVICES


def test_a_slow_bypass_names_its_cause_and_line(machine):
    def app():
        def slowly(*arguments, **options):
            time.sleep(limits.SLOW_BYPASS_SECONDS)  # the slowness is what is tested
            return compile_(*arguments, **options)

        compile_, cl._cl._Program._build = cl._cl._Program._build, slowly
        code = "// one\n// two\nconstant char t[] = __TIME__;\n"
        return [seen(hooked(code + kernel_of(number))) for number in (1, 2)]

    assert machine.call(app) == [(1, "bypass clock"), (2, "bypass clock")]
    (warning,) = machine.warnings
    assert all(part in warning for part in ("tests/k", "__TIME__", "line 3"))


def test_a_frozen_app_is_told_to_wait_only_if_it_needs_the_worker(pocl):
    def app():
        sys.frozen = True
        return [seen(build(kernel_of(number)))[0] for number in (1, 2)]

    assert pocl.call(app, env=TWO_DEVICES) == [1, 2]
    (warning,) = pocl.warnings
    assert "progcache wait" in warning
    pocl.cli("purge")
    assert (pocl.call(app), pocl.warnings, pocl.stats("entries")) == ([1, 2], [], (2,))


def test_headers_that_never_outlast_the_program_are_pointed_out(pocl):
    def app():
        result = seen(build(INCLUDING, "-I inc"))
        shutil.rmtree("inc")
        flush()
        return result

    for outcome in ("miss first-seen", "miss headers-vanished"):
        pocl.write("inc/v.h", "#define V 1\n")
        assert pocl.call(app, env=NO_WORKER | TWO_DEVICES) == (1, outcome)
    (warning,) = pocl.warnings
    assert "test/k is not cached" in warning


def test_a_pattern_that_matches_nothing(machine):
    def app():
        return tuple(progcache.default_cache().warm(context(), "tset/*").result())

    machine.build(kernel_of(1))
    for words in (["explain"], ["export", "b"], ["purge"]):
        assert "nothing matches tset/*" in machine.cli(*words, "tset/*", "--json").stderr
    assert "the nearest is test/k" in machine.cli("explain", "tset/k").stderr
    assert machine.call(app) == ([], [], {})
    assert machine.warnings == ["progcache: warm: nothing matches tset/*"]
    assert machine.cli("purge", "test/*", "--older-than", "1d").stderr == ""
