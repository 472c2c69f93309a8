"""A short, seeded slice of `make stress`."""

import pytest

from tests.harness import need
from tools import servers, stress


@pytest.mark.parametrize(
    ("scenario", "amount", "drivers"),
    [
        ("crowd", 6, ("intel", "oclgrind", "nvidia")),
        ("kills", 12, ("intel", "oclgrind", "nvidia")),
        pytest.param("kills", 12, ("pocl", "pocl7"), marks=pytest.mark.long),
        ("exceptions", 80, ("oclgrind", "intel", "nvidia")),
        pytest.param("corruptions", 20, ("intel", "oclgrind", "nvidia"), marks=pytest.mark.long),
        ("shortages", 3, ("oclgrind", "intel", "nvidia")),
        pytest.param("outages", 5, ("oclgrind", "intel"), marks=pytest.mark.long),
        pytest.param("crowd", 6, ("pocl", "pocl7"), marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_nothing_goes_wrong(on, scenario, amount, drivers):
    need(scenario != "outages" or servers.nginx_program(), "nginx")
    counts = stress.run(scenario, on(*drivers).driver, amount)
    assert stress.failures(counts) == {}
    assert counts["builds"] > counts["hits"] > 0
    assert scenario != "exceptions" or counts["survived"]
    if scenario == "shortages":
        need(counts["full disk"], "the right to mount a small disk")


@pytest.mark.parametrize(
    ("safeguard", "rounds", "failure"),
    [("checksum", 6, "wrong"), ("header-scan", 6, "wrong"), ("lock-names", 1, "touched")],
)
@pytest.mark.one_case
def test_the_checks_fail_without_a_safeguard(on, safeguard, rounds, failure):
    assert stress.run("corruptions", on("intel").driver, rounds, without=safeguard)[failure]
