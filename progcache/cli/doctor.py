"""`doctor`: tries each device, the layer, the store, the bundles and the shared store."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from tempfile import TemporaryFile
from typing import Any, Literal, NamedTuple

from progcache import drivers, limits, settings
from progcache.bundles import transfer
from progcache.bundles.bundle import Bundle
from progcache.cli import active, enabling, native_trial, output, ways
from progcache.cli.common import local_store
from progcache.cli.run import door_variables
from progcache.cli.terminal import FAILED, OK
from progcache.errors import Error
from progcache.layer import loaders
from progcache.remote.client import Requester
from progcache.remote.tier import Tier
from progcache.remote.urls import destination_of, open_tier
from progcache.settings import Settings
from progcache.settings.parsers import Trusted
from progcache.store.catalog import Catalog
from progcache.store.portable import open_signer
from progcache.store.queue import Tasks
from progcache.store.stats import stats_of
from progcache.store.upkeep import Upkeep
from progcache.store.write import upload_kind
from progcache.system import scratch
from progcache.system.files import UNDER_SUDO, append_line
from progcache.system.processes import own_environment, python_command
from progcache.values import reasons
from progcache.values.entry import NOBODY_IS_TRUSTED
from progcache.values.text import duration
from progcache.values.verdict import Untrusted

_GET_A_DRIVER = (
    "Install your GPU vendor's driver or, for the CPU, PoCL (`sudo apt install pocl-opencl-icd`). "
    "If one is installed, check that OCL_ICD_VENDORS, or /etc/OpenCL/vendors, has its .icd file. "
    "Mesa's rusticl shows no device until RUSTICL_ENABLE names one."
)
_MEND_THE_LAYER = "Native programs still run, built from source. docs/layer.md says what it needs."
_MEND_THE_STORE = (
    "Fix that, or set PROGCACHE_DIR to a directory of your own with free space. "
    "Users share entries through PROGCACHE_REMOTE, and not through one PROGCACHE_DIR."
)
_MEND_THE_BUNDLE = "Export it again, or take it out of PROGCACHE_BUNDLES."
_MEND_THE_SERVER = "Check PROGCACHE_REMOTE and the server. Builds go on without it."
_OTHER_DRIVERS = "PROGCACHE_OTHER_DRIVERS"
_PYOPENCL_TRIAL = "progcache.cli.pyopencl_trial"
_NATIVE_TRIAL = (sys.executable, "-I", "-S", native_trial.__file__)


class Check(NamedTuple):
    subject: str
    status: Literal["ok", "note", "problem"]
    detail: str
    advice: str = ""


def doctor(arguments: Namespace) -> int:
    chosen, checks = settings.load(), []
    identities: list[dict[str, str]] = []  # `_devices` fills this in for the later checks
    stale = list(ways.stale())
    for subject, advice, part in (
        ("OpenCL", _GET_A_DRIVER, _devices(identities)),
        ("layer", _MEND_THE_LAYER, _layer(identities)),
        ("store", _MEND_THE_STORE, _store(chosen)),
        *(("bundle", _MEND_THE_BUNDLE, _bundle(p, identities, chosen)) for p in chosen.bundles),
        ("log", "Set PROGCACHE_LOG_FILE to a file that you may write.", _log_file(chosen)),
        ("signing", "Until that is fixed, nothing is uploaded or exported.", _signing(chosen)),
        ("shared store", _MEND_THE_SERVER, _shared_store(chosen)),
        ("environment", "", (Check("environment", "problem", s.detail, s.advice) for s in stale)),
    ):
        for check in _reported(part, subject, advice):
            checks.append(check)
            if not arguments.json:
                _show(check)
    healthy = all(check.status != "problem" for check in checks)
    how = ways.in_one_line(stale)
    if arguments.json:
        state = {"ok": healthy, "enabled": enabling.is_enabled(), "turned_on": how}
        output.as_json(state | {"findings": [check._asdict() for check in checks]})
    else:
        _show(Check("environment", "note" if stale else "ok", how))
    return OK if healthy else FAILED


def _show(check: Check) -> None:
    output.line(f"{check.status:8}{check.subject}: {check.detail}", hanging=8)
    if check.advice:
        output.line(f"{'':8}{check.advice}", hanging=0)


def _reported(checks: Iterator[Check], subject: str, advice: str) -> Iterator[Check]:
    try:
        yield from checks
    except Error as error:
        yield Check(subject, "problem", str(error), advice)


def _devices(identities: list[dict[str, str]]) -> Iterator[Check]:
    with active.its_drivers():
        yield from _each_device(identities)


def _each_device(identities: list[dict[str, str]]) -> Iterator[Check]:
    asked = settings.for_child(Settings(other_drivers=settings.load().other_drivers), {})
    here = _answer("cannot list the devices", python_command(_PYOPENCL_TRIAL), asked)
    identities += [fields for _, fields, _ in here["devices"]]
    if here["unrecognised"]:
        advice = "Upgrade progcache and pyopencl; until then nothing is cached."
        yield Check("pyopencl", "problem", here["unrecognised"], advice)
    elif not identities:
        if not (name := _device_of_native_programs()):
            raise Error("no OpenCL driver found")
        advice = "For pyopencl too, set OCL_ICD_VENDORS=/etc/OpenCL/vendors."
        yield Check("OpenCL", "note", f"only native programs find {name}", advice)
    else:
        advice = "If plain pyopencl fails on it too, mend that cause, or remove this driver."
        for index, (name, fields, is_refused) in enumerate(here["devices"]):
            unasked = fields["platform"].strip() if is_refused else ""
            yield from _reported(_round_trip(name, index, unasked), name, advice)


@cache
def _device_of_native_programs() -> str | None:
    """The system's loader may find drivers that pyopencl's does not, as when that is conda's."""
    _, obstacle = door_variables()
    if obstacle or not (found := loaders.found(loaders.NAMES[0], dict(os.environ))):
        return None
    name: str | None = _answer("the trial failed", [*_NATIVE_TRIAL, found[0]], {})["device"]
    return name


def _round_trip(name: str, index: int, unasked_platform: str) -> Iterator[Check]:
    """`unasked_platform` is set if the driver has no row, and no setting asks to cache on it."""
    asked = ",".join(settings.load().other_drivers)
    variables = {_OTHER_DRIVERS: unasked_platform or asked}
    with scratch.temporary() as work:
        trial = python_command(_PYOPENCL_TRIAL, os.path.join(work, "store"), index)
        first, second = (_answer("the trial failed", trial, variables) for _ in range(2))
    if not first["right"] or not second["right"]:
        advice = "Set PROGCACHE_DISABLE=1 when using this device, and report it."
        which = "the cached" if first["right"] else "a fresh"
        yield Check(name, "problem", f"{which} program computed a wrong value", advice)
    elif second["reason"] == reasons.BINARY_IS_SOURCE.name:
        yield Check(name, "note", f"nothing is cached: {reasons.BINARY_IS_SOURCE.meaning}")
    elif second["status"] != "hit":
        advice = "Programs still run, built from source. docs/guarantees.md explains the reason."
        yield Check(name, "problem", f"the second run did not hit ({second['reason']})", advice)
    elif unasked_platform:
        detail = "nothing is cached, since progcache does not know this driver"
        if asked:
            detail += f", and {_OTHER_DRIVERS} names only {asked!r}"
        advice = (
            "A trial kernel computed the same values from its binary. To cache on this driver, "
            f"set {_OTHER_DRIVERS}={shlex.quote(unasked_platform)}. docs/drivers.md has the risks."
        )
        yield Check(name, "note", detail, advice)
    else:
        miss, hit = (duration(run["seconds"]) for run in (first, second))
        yield Check(name, "ok", f"a miss in {miss}, then a hit in {hit}")


def _layer(identities: list[dict[str, str]]) -> Iterator[Check]:
    """Tests the layer: runs a program that calls the system's loader twice under `run`."""
    variables, obstacle = door_variables()
    if obstacle:
        yield Check("layer", "note", f"only pyopencl's builds are cached: {obstacle}")
        return
    if not identities and not _device_of_native_programs():
        return
    found = loaders.found(loaders.NAMES[0], os.environ | variables)
    if not found:
        yield Check("layer", "note", f"not tried: there is no {loaders.NAMES[0]}")
        return
    program = [*_NATIVE_TRIAL, found[0]]
    with scratch.temporary() as work:
        # The check of each device has told of any driver without a row.
        platforms = ",".join(identity["platform"] for identity in identities)
        store = {"PROGCACHE_DIR": os.path.join(work, "store"), _OTHER_DRIVERS: platforms}
        first = _answer("the trial failed", _under_run("--wait", *program), store)
        second = first
        if first["device"]:
            second = _answer("no hit", _under_run("--require-hits", *program), store)
    through = f"through {os.path.realpath(found[0])}"
    if loaders.VARIABLE in variables:
        through += ", in place of the system's loader, which cannot load progcache"
    if not first["device"]:
        yield Check("layer", "note", f"not tried: no device is seen {through}")
    elif not first["right"] or not second["right"]:
        raise Error(f"a native program computed a wrong value on {first['device']}")
    else:
        miss, hit = (duration(run["seconds"]) for run in (first, second))
        yield Check("layer", "ok", f"a miss in {miss}, then a hit in {hit}, {through}")


def _under_run(*words: str) -> list[str]:
    return python_command("progcache.cli", "run", *words)


def _answer(failure: str, command: list[str], variables: dict[str, str]) -> Any:
    """Runs a trial and returns the JSON that it prints. If it gives none, raises an Error."""
    environment = own_environment(Settings()) | variables
    # The output goes to files. A process that a driver starts would keep a pipe open.
    with TemporaryFile() as out, TemporaryFile() as err:
        try:
            status = subprocess.call(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                timeout=limits.PROBE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Error(f"{failure}: no answer in {limits.PROBE_SECONDS:.0f} s") from None
        out.seek(0)
        err.seek(0)
        said, errors = (file.read().decode(errors="replace") for file in (out, err))
    answers = [line for line in said.splitlines() if line.startswith("{")]
    if status or not answers:
        errors = errors.partition("Exception ignored")[0]  # drop the follow-up errors at exit
        last = errors.strip().rpartition("\n")[2] or f"exit status {status}"
        raise Error(f"{failure}: {last}")
    return json.loads(answers[-1])


def _store(chosen: settings.Settings) -> Iterator[Check]:
    if chosen.disabled:
        yield Check("settings", "note", chosen.why_disabled, "Unset it to use the cache.")
    if chosen.exclude:
        yield Check("settings", "note", f"not cached, as you asked: {', '.join(chosen.exclude)}")
    if not chosen.background:
        advice = "Uploads, and what the worker makes, then need `progcache wait` or `run --wait`."
        yield Check("settings", "note", f"{chosen.named('background')} is off", advice)
    if os.getenv("PYOPENCL_NO_CACHE"):
        advice = "Unless it is set to false, `run` and `install()` cache no pyopencl build."
        yield Check("settings", "note", "PYOPENCL_NO_CACHE is set", advice)
    store = local_store()
    if store.readonly:
        advice = "Hits are served, but nothing new is kept."
        why = f": {UNDER_SUDO}" if store.reader.is_sudo_users else ""
        yield Check("store", "note", f"{store.directory} is read-only{why}", advice)
    else:
        Upkeep(store).try_writing()
    verified, found = Upkeep(store).verify(repair=False), stats_of(store)
    if verified.damaged or verified.store_damage:
        detail = verified.store_damage or f"{output.entries(len(verified.damaged))} damaged"
        yield Check("store", "problem", detail, "Run `progcache verify --repair`.")
    else:
        where = found.directory
        if found.per_host:
            where += ", this host's own on a network file system"
        yield Check("store", "ok", f"{output.entries(found.entries)} in {where}")
    if found.pending or found.failed:
        detail = f"{found.pending} pending, {found.failed} given up"
        yield Check("store", "note", detail, "`progcache warm` builds them; `list` shows them.")
    if others := store.catalog.queries.count_uploads(upload_kind(destination_of(chosen))):
        detail = f"{output.entries(others)} to upload to a shared store other than PROGCACHE_REMOTE"
        advice = "Point PROGCACHE_REMOTE at it and run `progcache remote push`."
        yield Check("store", "note", detail, advice)


def _log_file(chosen: settings.Settings) -> Iterator[Check]:
    if chosen.log_file:
        try:
            append_line(chosen.log_file, b"")
        except OSError as error:
            raise Error(f"cannot write to {chosen.log_file}: {error.strerror}") from None
        yield Check("log", "ok", f"written to {chosen.log_file}")


def _signing(chosen: settings.Settings) -> Iterator[Check]:
    if chosen.trusted_keys == ():
        advice = "Set it to the signers' public keys, or unset it to skip signature checks."
        yield Check("signing", "problem", NOBODY_IS_TRUSTED, advice)
    if open_signer(chosen):
        yield Check("signing", "ok", f"uploads and exports are signed with {chosen.signing_key}")


def _bundle(
    path: str, identities: list[dict[str, str]], chosen: settings.Settings
) -> Iterator[Check]:
    transfer.check(path, chosen.trusted_keys)
    with closing(Bundle(path)) as bundle:
        queries = Catalog(bundle).queries
        held = {device: totals["entries"] for device, totals in queries.totals()[1].items()}
        serves = any(
            _is_for(each, identity) for each in queries.ingredients() for identity in identities
        )
    contents = "; ".join(f"{output.entries(count)} for {device}" for device, count in held.items())
    if serves or not identities:
        yield Check("bundle", "ok", f"{path} is whole: {contents or 'no entries'}")
    else:
        advice = "Export it on a machine like this one, or with --recipes for `progcache warm`."
        detail = f"{path} has nothing for the devices here: {contents or 'no entries'}"
        yield Check("bundle", "note", detail, advice)


def _is_for(ingredients: dict[str, str], identity: dict[str, str]) -> bool:
    own = {n: v for n, v in ingredients.items() if n in identity or n.startswith(drivers.VARIABLE)}
    return own == identity


def _shared_store(chosen: settings.Settings) -> Iterator[Check]:
    def look(tier: Tier) -> tuple[bool, str | None, int | None, str | None]:
        return tier.may_write(), tier.hindrance(), tier.count(), tier.doubt()

    if url := chosen.remote:
        requester = Requester(open_tier(url, chosen.remote_readonly))
        writable, hindrance, count, doubt = requester.call(look, limits.DOCTOR_WAIT_SECONDS)
        if hindrance:
            raise Error(f"uploads are waiting: {hindrance}")
        rights = "read and write" if writable else "only read"
        held = "it does not list its entries" if count is None else output.entries(count)
        why = f", as {chosen.named('remote_readonly')} is set" if chosen.remote_readonly else ""
        yield Check("shared store", "ok", f"{held}; you may {rights}{why}")
        if doubt or count == 0:
            advice = "If that is a surprise, check the spelling of PROGCACHE_REMOTE."
            yield Check("shared store", "note", doubt or f"{requester.tier.name} is empty", advice)
        if chosen.trusted_keys and count:
            yield from _signatures(requester, chosen.trusted_keys)
        try:
            Tasks(local_store()).check_uploads(destination_of(chosen))
        except Error as error:
            advice = "The last upload failed this way. `progcache remote push` tries again now."
            yield Check("shared store", "problem", str(error), advice)


def _signatures(requester: Requester, trusted: Trusted) -> Iterator[Check]:
    """Tries a few signatures. With the wrong key a reader looks healthy, yet never gets a hit."""
    from progcache.store import signing

    def refusals(tier: Tier) -> list[str]:
        refused = []
        for key in tier.some_keys(limits.DOCTOR_SIGNATURES):
            if (found := tier.read(key)) and found.entry.is_whole(key):
                try:
                    signing.check(trusted, tier.name, key, found.entry, found.signature)
                    return []
                except Untrusted as error:
                    refused.append(str(error))
        return refused

    if refused := requester.call(refusals, limits.DOCTOR_WAIT_SECONDS):
        detail = f"no trusted key signed the {output.entries(len(refused))} tried: {refused[0]}"
        advice = "Check PROGCACHE_TRUSTED_KEYS here, and PROGCACHE_SIGNING_KEY on the writers."
        yield Check("shared store", "note", detail, advice)
