"""New machines that have only a bundle, or only a shared store of each kind, near and far."""

import json
from contextlib import ExitStack, closing

from benchmarks.common import HERE, WORKLOADS, middle, run_probe, run_workload
from tools import postgres, relay, servers
from tools.machine import finish

ROUND_TRIP = 0.05


def measure(bench):
    filled = bench.filled("algorithms")
    bundle = filled.home / "algorithms.bundle"
    size = filled.json("export", bundle)["size_bytes"]
    repeats = range(bench.options.cold_repeats)
    plain = [run_workload(bench.machine(), "plain", "algorithms") for _ in repeats]
    with ExitStack() as stack:
        near, far = {"a folder": {"PROGCACHE_REMOTE": filled.home / "shared"}}, {}
        for kind, port, variables in _servers(stack):
            near[kind] = variables(port)
            far[f"{kind}, far"] = variables(stack.enter_context(relay.delayed(port, ROUND_TRIP)))
        for variables in near.values():
            filled.cli("remote", "init", env=variables)
            filled.cli("remote", "push", env=variables)
        runs = _new_machines(bench, {"a bundle": {"PROGCACHE_BUNDLES": bundle}} | near | far)

        bundled = runs.pop("a bundle")
        for figure in ("script", "process"):
            figures = (middle(each, figure, 1000) for each in (bundled, plain))
            bench.add(f"only a bundle, {figure}", "ms", *figures, bundle_bytes=size)
        for kind, each in runs.items():
            figures = (middle(some, "process", 1000) for some in (each, bundled))
            # A shared store costs time only within builds, and that figure is less noisy.
            extra = middle(each, "build") - middle(bundled, "build")
            more = {"extra_ms_in_builds": round(extra * 1000)}
            if kind in far:
                more["round_trips"] = round(extra / ROUND_TRIP, 1)
            bench.add(f"only {kind}, process", "ms", *figures, "a bundle", **more)
        if remote := near.get("PostgreSQL"):
            rates = {k: round(v) for k, v in run_probe(filled, "remote_rate", env=remote).items()}
            bench.add("fetches a second, one client", "", rates.pop("rate"), **rates)
    if postgres.programs_directory() and not bench.driver.is_pocl:
        with closing(postgres.Server()) as server:
            _together(bench, server.url(server.new_database()))


def _servers(stack):
    """Starts each installed server. Yields its kind, its port, and a map from port to variables."""
    if servers.nginx_program():
        web = stack.enter_context(closing(servers.Nginx()))
        yield "HTTP", web.port, lambda port: {"PROGCACHE_REMOTE": web.url("open/a", port=port)}
    if servers.minio_program():
        minio = stack.enter_context(closing(servers.Minio()))
        bucket = {"PROGCACHE_REMOTE": f"s3://{minio.new_bucket()}"}
        yield "S3", minio.port, lambda port: minio.variables(port) | bucket
    if postgres.programs_directory():
        server = stack.enter_context(closing(postgres.Server()))
        name = server.new_database()
        yield "PostgreSQL", server.port, lambda p: {"PROGCACHE_REMOTE": server.url(name, port=p)}


def _new_machines(bench, variables_by_kind):
    """The kinds take turns, so that a busy moment falls on all alike."""
    runs = {kind: [] for kind in variables_by_kind}
    for _ in range(bench.options.repeats):
        for kind, variables in variables_by_kind.items():
            runs[kind].append(run_workload(bench.machine(**variables), "progcache", "algorithms"))
            if runs[kind][-1]["compiled"]:
                raise SystemExit(f"a new machine with only {kind} compiled something")
    return runs


def _together(bench, url):
    machines = [bench.machine(PROGCACHE_REMOTE=url) for _ in range(16)]
    machines[0].cli("remote", "init")
    command = (HERE / "timed.py", "progcache", WORKLOADS["algorithms"])
    processes = [machine.start(*command) for machine in machines]
    runs = [json.loads(finish(process).stdout.splitlines()[-1]) for process in processes]
    for machine in machines:
        machine.wait_for_worker()
    programs = machines[0].json("remote", "stats")["entries"]
    compiles = sum(run["compiled"] for run in runs)
    bench.add("16 empty machines together, compiles", "", compiles, programs=programs)
