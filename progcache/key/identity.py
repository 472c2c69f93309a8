"""The part of a key that identifies the compiler: device, driver, host CPU and variables."""

from functools import cache
from typing import NamedTuple

from progcache.errors import raise_if_shortage
from progcache.system.environment import cpu_name
from progcache.unpatched import open
from progcache.values.entry import digest, digest_named

# These CPU flags depend on the kernel, microcode or hypervisor, not on the instruction set. Nodes
# with one CPU model differ in them, so the key leaves them out. Every other flag is in the key.
_NOISE_PARTS = "tsc apic ibrs ibpb stibp ssbd vmx svm hwp cqm cat_l cdp_l perf _clear _l1d cpuid"
_NOISE = (
    "hypervisor arch_capabilities pti nopl xtopology rep_good ht arat dtherm ida pln pts epb est "
    "tm tm2 ept ept_ad vpid vnmi flexpriority tpr_shadow invpcid_single user_shstk"
)


class Includes(NamedTuple):
    """The folders and headers that a driver adds to the search for headers."""

    directories: tuple[str, ...] = ()  # searched without -I; * is a folder that the driver makes up
    own_headers: tuple[str, ...] = ()  # paths of the driver's headers, which define its macros
    implicit: tuple[str, ...] = ()  # header names that the driver looks for in every build


class Identity(NamedTuple):
    digest: str
    driver: str  # a digest of the driver and its version alone
    kind: str  # for example "pocl cpu"; stays the same when the driver is upgraded
    fields: dict[str, str]
    extra_options: bytes  # the options that environment variables add to every build
    includes: Includes

    @property
    def description(self) -> str:
        return f"{self.fields['device']} ({self.kind} {self.fields['driver']})"

    @classmethod
    def of(
        cls,
        kind: str,
        device: dict[str, str],
        variables: dict[str, str],
        extra_options: bytes,
        includes: Includes,
    ) -> "Identity":
        fields = device | {f"variable {name}": variables[name] for name in sorted(variables)}
        driver = digest_named({n: device[n] for n in ("platform", "platform version", "driver")})
        return cls(digest_named(fields), driver[:16], kind, fields, extra_options, includes)


@cache
def host_cpu() -> str:
    """Digests this CPU's instruction sets, since drivers give one name to many CPU generations."""
    try:
        with open("/proc/cpuinfo", "rb") as lines:
            for line in lines:
                if line.lower().startswith((b"flags", b"features", b"isa", b"cpu\t")):
                    return instruction_sets(line.partition(b":")[2])
    except OSError as error:
        raise_if_shortage(error)

    return cpu_name()


def instruction_sets(flags: bytes) -> str:
    kept = sorted(set(flags.decode("latin-1").split()).difference(_NOISE.split()))
    for part in _NOISE_PARTS.split():  # a regular expression would take a millisecond to compile
        kept = [flag for flag in kept if part not in flag]
    return digest(*[flag.encode("latin-1") for flag in kept])[:16]
