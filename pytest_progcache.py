"""progcache's pytest plugin. It is outside the package, so that it imports nothing unless asked."""

from __future__ import annotations  # pytest 6 lacks the names in the annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("progcache", "a cache of compiled OpenCL programs")
    group.addoption(
        "--progcache",
        action="store_true",
        help="cache the OpenCL builds of this run, and list the tests that compiled",
    )
    group.addoption(
        "--progcache-require-hits",
        action="store_true",
        help="as --progcache, and fail the run if a program was compiled",
    )
    parser.addini("progcache_dir", "the store's folder, unless PROGCACHE_DIR is set")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This comes before any conftest.py, which may build at import."""
    options = early_config.known_args_namespace
    if options.progcache or options.progcache_require_hits:
        from progcache.cli.run.under_pytest import turn_on

        turn_on(early_config, options.progcache_require_hits)
