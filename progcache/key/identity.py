"""Who compiles: the device, its driver, the host's CPU and the variables that steer them."""

from functools import cache
from typing import NamedTuple

from progcache.errors import raise_if_shortage
from progcache.system.environment import cpu_name
from progcache.values.entry import digest, digest_named

# Flags that follow the kernel, microcode or hypervisor, not the instruction set. Nodes with one
# CPU model differ in them. Any flag not listed counts.
_NOISE_PARTS = "tsc apic ibrs ibpb stibp ssbd vmx svm hwp cqm cat_l cdp_l perf _clear _l1d cpuid"
_NOISE = (
    "hypervisor arch_capabilities pti nopl xtopology rep_good ht arat dtherm ida pln pts epb est "
    "tm tm2 ept ept_ad vpid vnmi flexpriority tpr_shadow invpcid_single user_shstk"
)


class Includes(NamedTuple):
    """What a driver brings to the search for headers."""

    directories: tuple[str, ...] = ()  # where it looks unasked; * stands for a made-up folder
    own_headers: tuple[str, ...] = ()  # their paths; they define macros in every build
    implicit: tuple[str, ...] = ()  # names that it looks for in every build


class Identity(NamedTuple):
    digest: str
    driver: str  # a digest of the driver and its version alone
    kind: str  # outlives a driver upgrade, for example "pocl cpu"
    fields: dict[str, str]
    extra_options: bytes  # what the variables add to every build
    includes: Includes
    digest_in_format_1: str = ""  # where that had fewer fields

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
    """A digest of the instruction sets here. Drivers give one name to many CPU generations."""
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
    for part in _NOISE_PARTS.split():  # compiling a pattern for these would take a millisecond
        kept = [flag for flag in kept if part not in flag]
    return digest(*[flag.encode("latin-1") for flag in kept])[:16]
