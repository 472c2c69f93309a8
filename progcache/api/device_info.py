"""`DeviceInfo`, which describes a device."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

import pyopencl as cl

from progcache.errors import BadType, BadValue, Error
from progcache.opencl.devices import all_devices, described, query

T = TypeVar("T")

_VENDORS = {
    "amd": ((0x1002, 0x1022), ("advanced micro devices", "amd", "authenticamd")),
    "intel": ((0x8086,), ("intel", "genuineintel")),
    "nvidia": ((0x10DE,), ("nvidia",)),
}


class _Query(Generic[T]):
    """An attribute that asks the driver each time, and is None where the device lacks the query."""

    def __init__(self, convert: Callable[[Any], T], source: str | None = None) -> None:
        self._convert = convert
        self._source = source

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, info: None, owner: type) -> _Query[T]: ...
    @overload
    def __get__(self, info: DeviceInfo, owner: type) -> T | None: ...
    def __get__(self, info: DeviceInfo | None, owner: type) -> _Query[T] | T | None:
        if info is None:
            return self
        answer = query(info.device, self._source or self._name)
        return None if answer is None else self._convert(answer)

    def __set__(self, info: DeviceInfo, value: object) -> None:
        raise AttributeError(f"{self._name} is read-only")


def _version_part(index: int) -> Callable[[str], int | None]:
    def part(version: str) -> int | None:
        match = re.search(r"(\d+)\.(\d+)", version)
        return int(match[index]) if match else None

    return part


def _names(separator: str | None) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(filter(None, text.split(separator)))


def _has(*extensions: str) -> Callable[[str], bool]:
    return lambda text: not set(extensions).isdisjoint(text.split())


def _numbers(values: list[int]) -> tuple[int, ...]:
    return tuple(values)


_major, _minor = _version_part(1), _version_part(2)


class DeviceInfo:
    """The properties of an OpenCL device. Get one from `of`, `default` or `from_handle`.

    Attributes are named as in pyopencl. An attribute that the device lacks is None.
    """

    name = _Query(str)
    vendor = _Query(str)
    vendor_id = _Query(int)
    type = _Query(int)
    profile = _Query(str)

    version = _Query(str)
    version_major = _Query(_major, "version")
    version_minor = _Query(_minor, "version")
    opencl_c_version = _Query(str)
    opencl_c_version_major = _Query(_major, "opencl_c_version")
    opencl_c_version_minor = _Query(_minor, "opencl_c_version")
    driver_version = _Query(str)
    driver_version_major = _Query(_major, "driver_version")
    driver_version_minor = _Query(_minor, "driver_version")
    il_version = _Query(str)

    extensions = _Query(_names(None))
    built_in_kernels = _Query(_names(";"))
    intel_subgroups_support = _Query(_has("cl_intel_subgroups"), "extensions")

    available = _Query(bool)
    compiler_available = _Query(bool)
    linker_available = _Query(bool)
    address_bits = _Query(int)
    endian_little = _Query(bool)
    error_correction_support = _Query(bool)
    execution_capabilities = _Query(int)
    half_fp_config = _Query(int)
    single_fp_config = _Query(int)
    double_fp_config = _Query(int)

    global_mem_size = _Query(int)
    global_mem_cache_type = _Query(int)
    global_mem_cache_size = _Query(int)
    global_mem_cacheline_size = _Query(int)
    local_mem_type = _Query(int)
    local_mem_size = _Query(int)
    max_constant_buffer_size = _Query(int)
    max_constant_args = _Query(int)
    host_unified_memory = _Query(bool)
    max_mem_alloc_size = _Query(int)
    mem_base_addr_align = _Query(int)

    image_support = _Query(bool)
    image2d_max_width = _Query(int)
    image2d_max_height = _Query(int)
    image3d_max_width = _Query(int)
    image3d_max_height = _Query(int)
    image3d_max_depth = _Query(int)
    image_max_buffer_size = _Query(int)
    image_max_array_size = _Query(int)
    image_pitch_alignment = _Query(int)
    image_base_address_alignment = _Query(int)

    max_clock_frequency = _Query(int)
    max_compute_units = _Query(int)
    max_work_group_size = _Query(int)
    max_work_item_dimensions = _Query(int)
    max_work_item_sizes = _Query(_numbers)
    max_parameter_size = _Query(int)
    max_read_image_args = _Query(int)
    max_write_image_args = _Query(int)
    max_samplers = _Query(int)
    printf_buffer_size = _Query(int)
    profiling_timer_resolution = _Query(int)

    native_vector_width_char = _Query(int)
    native_vector_width_short = _Query(int)
    native_vector_width_int = _Query(int)
    native_vector_width_long = _Query(int)
    native_vector_width_half = _Query(int)
    native_vector_width_float = _Query(int)
    native_vector_width_double = _Query(int)
    preferred_vector_width_char = _Query(int)
    preferred_vector_width_short = _Query(int)
    preferred_vector_width_int = _Query(int)
    preferred_vector_width_long = _Query(int)
    preferred_vector_width_half = _Query(int)
    preferred_vector_width_float = _Query(int)
    preferred_vector_width_double = _Query(int)

    def __init__(self, device: cl.Device) -> None:
        if not isinstance(device, cl.Device):
            raise BadType("device", "a pyopencl.Device", device)
        self._device = device

    @classmethod
    def of(cls, device: cl.Device) -> DeviceInfo:
        return cls(device)

    @classmethod
    def default(cls) -> DeviceInfo:
        """The device that pyopencl chooses when it may not prompt. Set PYOPENCL_CTX to pick one."""
        try:
            return cls(cl.choose_devices(interactive=False)[0])
        except (cl.Error, RuntimeError) as error:
            raise Error(
                f"no default OpenCL device ({error}); `progcache doctor` can help"
            ) from None

    @classmethod
    def from_handle(cls, handle: int) -> DeviceInfo:
        """The device with this cl_device_id. The handle must be valid: drivers do not check it."""
        if isinstance(handle, bool) or not isinstance(handle, int):
            raise BadType("handle", "an int", handle)
        if not 4096 <= handle < 1 << 64:
            raise BadValue(f"{handle} is not a device handle")
        known = (device for device in all_devices() if device.int_ptr == handle)
        return cls(next(known, None) or cl.Device.from_int_ptr(handle))

    @property
    def device(self) -> cl.Device:
        return self._device

    @property
    def identity(self) -> dict[str, str]:
        """The facts about this device and its driver that go into every key."""
        return dict(described(self._device).identity.fields)

    @property
    def is_amd(self) -> bool:
        return self._made_by("amd")

    @property
    def is_intel(self) -> bool:
        return self._made_by("intel")

    @property
    def is_nvidia(self) -> bool:
        return self._made_by("nvidia")

    @property
    def image_from_buffer_support(self) -> bool:
        # OpenCL 2 needs no extension. In OpenCL 3 a pitch alignment above zero shows support.
        extension = self.is_extension_supported("cl_khr_image2d_from_buffer")
        return extension or bool(self.image_support and self.image_pitch_alignment)

    def is_extension_supported(self, name: str) -> bool:
        return name in (self.extensions or ())

    def _made_by(self, vendor: str) -> bool:
        ids, names = _VENDORS[vendor]
        return self.vendor_id in ids or (self.vendor or "").lower().startswith(names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceInfo) and self._device == other._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"<DeviceInfo {self.name}>"
