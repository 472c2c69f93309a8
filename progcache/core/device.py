"""From what a device says of itself to its driver and its identity."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from progcache import drivers
from progcache.core.driver_build import DriverBuild, Loaded
from progcache.core.steering import Steering
from progcache.key.identity import Identity, Includes, host_cpu
from progcache.model import reasons
from progcache.model.digest import digest
from progcache.model.environment import Start
from progcache.model.errors import Uncacheable

_CPU, _GPU = 2, 4
IP_VERSION_QUERY = 0x4250  # CL_DEVICE_IP_VERSION_INTEL


class DeviceAnswers(NamedTuple):
    """Named after the queries. None: the device lacks it.

    A fixed list: PoCL answers some other queries with changing garbage. Compute units and global
    memory are left out, so that sub-devices and differently sized nodes share entries; so is the
    vendor's id, to which PoCL 3 adds the device's place.
    """

    platform_name: str
    platform_version: str
    name: str
    vendor: str
    version: str
    opencl_c_version: str | None
    driver_version: str
    extensions: str
    ip_version: int | None
    # From here on, the limits that a compiler sees.
    type: int
    profile: str | None
    address_bits: int | None
    endian_little: int | None
    image_support: int | None
    max_work_group_size: int | None
    max_work_item_sizes: Sequence[int] | None
    local_mem_size: int | None
    max_parameter_size: int | None
    single_fp_config: int | None
    double_fp_config: int | None


class Device:
    def __init__(
        self,
        answers: DeviceAnswers,
        loaded: Loaded,
        at_start: Start,
        now: Callable[[], dict[str, str]],
    ) -> None:
        self.driver = driver = drivers.driver_of(answers.platform_name)
        self.steering = steering = Steering(driver, loaded, at_start, now)
        self.build = DriverBuild(driver, loaded, at_start.variables.get("LD_LIBRARY_PATH", ""))
        fields = {
            "platform": answers.platform_name,
            "platform version": answers.platform_version,
            "device": answers.name,
            "vendor": answers.vendor,
            "device version": answers.version,
            "language": _written(answers.opencl_c_version),
            "driver": answers.driver_version,
            "extensions": digest(*sorted(answers.extensions.encode().split()))[:16],
            "limits": " ".join(map(_written, answers[answers._fields.index("type") :])),
        }
        if answers.type & _CPU:
            fields["CPU flags"] = host_cpu()
        kind = "cpu" if answers.type & _CPU else "gpu" if answers.type & _GPU else "accelerator"
        own_headers = tuple(path for path in self.build.own_files if path.endswith(".h"))
        own_folders = sorted({*map(os.path.dirname, own_headers)}) * driver.searches_own_folders
        includes = Includes(
            (*steering.include_dirs, *own_folders), own_headers, driver.implicit_headers
        )

        def identity_with(more: dict[str, str]) -> Identity:
            device = fields | more | steering.ingredients
            name = f"{driver.family} {kind}"
            return Identity.of(name, device, steering.variables, steering.extra_options, includes)

        identity = identity_with({})
        if answers.ip_version is not None:
            earlier, identity = identity, identity_with({"IP version": f"{answers.ip_version:#x}"})
            identity = identity._replace(digest_in_format_1=earlier.digest)
        self.identity = identity._replace(fields=drivers.masked(identity.fields, drivers.VARIABLE))

    def check(self, directory: str) -> None:
        """Raises Uncacheable if no build in this working directory can have a sound key."""
        if self.driver.binary_is_source:
            raise Uncacheable(reasons.BINARY_IS_SOURCE)
        if self.driver is drivers.UNKNOWN:
            platform = self.identity.fields["platform"]
            cause = f"it is not known which variables and files the driver of {platform} reads"
            raise Uncacheable(reasons.UNKNOWN_DRIVER, cause)
        self.steering.check(directory)


def _written(answer: str | int | Sequence[int] | None) -> str:
    if answer is None:
        return "None"
    if isinstance(answer, str):
        return answer
    return f"{answer:d}" if isinstance(answer, int) else f"[{', '.join(map(_written, answer))}]"
