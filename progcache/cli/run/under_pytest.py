"""What `pytest --progcache` does: the work of `progcache run --wait --summary`, from the inside.

Each of xdist's workers does the same, and passes its report on as a `run` within a `run` does.
"""

from __future__ import annotations

import os
from collections import defaultdict
from importlib import import_module

import pytest

import progcache
from progcache import hook, limits, settings
from progcache.cli.run import door_variables
from progcache.cli.run.builds import Builds, Compiled
from progcache.cli.run.child import Report
from progcache.cli.wait import after_run
from progcache.core.faults import Faults
from progcache.core.late import held_programs
from progcache.errors import Error
from progcache.settings.parsers import with_variables
from progcache.unpatched import remember_variables
from progcache.values.request import TEST_VARIABLE
from progcache.values.text import counted, printable


def turn_on(config: pytest.Config, requires_hits: bool) -> None:
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    try:
        if config.getini("progcache_dir") and not os.getenv("PROGCACHE_DIR", "").strip():
            folder = with_variables(config.getini("progcache_dir"), "progcache_dir")
            base = config.inipath.parent if config.inipath else config.rootpath
            environment.setenv("PROGCACHE_DIR", os.path.join(base, os.path.expanduser(folder)))
        chosen = settings.load(for_builds=True)
    except Error as error:
        raise pytest.UsageError(f"progcache: {error}") from None
    if chosen.disabled and requires_hits:
        raise pytest.UsageError(f"--progcache-require-hits cannot be met: {chosen.why_disabled}")
    config.pluginmanager.register(_Warnings(settings.new_warnings(chosen)))
    if chosen.disabled:
        return
    variables, obstacle = door_variables()
    for name, value in (settings.for_child(chosen, dict(os.environ)) | variables).items():
        environment.setenv(name, value)
    if not hook.installed:
        config.add_cleanup(progcache.uninstall)
        progcache.install()
    config.pluginmanager.register(_Run(config, requires_hits, obstacle), "progcache-run")


class _Warnings:
    """Shows them at the end, since pytest captures what is printed while it starts."""

    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for warning in self._warnings:
            terminalreporter.line(f"progcache: {printable(warning)}", yellow=True)


class _Run:
    def __init__(self, config: pytest.Config, requires_hits: bool, obstacle: str | None) -> None:
        self._config, self._requires_hits, self._obstacle = config, requires_hits, obstacle
        self._builds: Builds | None = None
        self._report, self._reporting = Report(counts_hits=True, waits=True), pytest.MonkeyPatch()
        for name, value in self._report.variables.items():
            self._reporting.setenv(name, value)
        remember_variables()  # a test may clear them
        config.add_cleanup(self._report.remove)
        config.add_cleanup(self._reporting.undo)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        remember_variables(**{TEST_VARIABLE: f"{nodeid} (call)"})

    @pytest.hookimpl(trylast=True)  # after the last fixtures have ended, and xdist's workers
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        with Faults().guard():
            held_programs.finish(everything=True)
        import_module("progcache.hook.boot.progcache_boot").report_loaders(self._report.path)
        self._reporting.undo()
        self._builds = builds = Builds(self._report.path)
        is_xdist_worker = hasattr(self._config, "workerinput")
        if is_xdist_worker or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            return
        with Faults().guard():
            after_run(builds.awaited, False, None)
        if self._has_failed(builds) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if (builds := self._builds) is None:
            return
        terminalreporter.section("progcache")
        lines = [*dict.fromkeys(builds.warnings), *self._by_test(builds.compiled)]
        lines += builds.unreached
        if self._obstacle and not builds.keys:
            lines.append(f"only pyopencl's builds are cached: {self._obstacle}")
        for line in (*lines, builds.summary()):
            terminalreporter.line(printable(line))
        if self._has_failed(builds):
            terminalreporter.line("FAILED --progcache-require-hits", red=True, bold=True)

    def _has_failed(self, builds: Builds) -> bool:
        may_have_compiled = builds.compiled or builds.unreached or not builds.is_complete
        return self._requires_hits and bool(may_have_compiled)

    def _by_test(self, compiled: list[Compiled]) -> list[str]:
        tests: dict[str, list[Compiled]] = defaultdict(list)
        for each in compiled:
            tests[each.test or "code outside any test"].append(each)
        is_whole = self._requires_hits or self._config.getoption("verbose") > 0
        lines = []
        for test in sorted(tests)[: None if is_whole else limits.SHOWN_TESTS]:
            lines.append(f"{test} compiled {counted(len(tests[test]), 'program')}")
            texts = dict.fromkeys(map(self._described, tests[test]))
            lines += list(texts)[: None if is_whole else limits.SHOWN_PROGRAMS]
        if not is_whole and len(tests) > limits.SHOWN_TESTS:
            lines.append(
                f"and {counted(len(tests) - limits.SHOWN_TESTS, 'more test')}; -v lists all"
            )
        return lines

    def _described(self, build: Compiled) -> str:
        where = build.where.removeprefix(f"{self._config.rootpath}{os.sep}")
        text = build.text if build.is_cached else f"{build.text} (not cached)"
        return f"  {text}, at {where}" if where else f"  {text}"
