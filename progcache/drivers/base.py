"""What we assume of a driver that we have not tried."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl

LOADER_VARIABLES = ("OCL_ICD_", "OPENCL_VENDOR_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class Driver:
    family = "other"
    # Prefixes of its variables, and among those the ones that cannot change the code.
    # These are AMD's and Intel's GPU drivers', from their documentation.
    variables: tuple[str, ...] = ("AMD_OCL_", "AMD_COMGR_", "GPU_", "HSA_", "IGC_", "NEO")
    harmless: tuple[str, ...] = ("GPU_DEVICE_ORDINAL", "NEO_CACHE_")
    option_variables: tuple[str, ...] = ("AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND")
    system_dirs: tuple[str, ...] = ("/usr/local/include", "/usr/include")
    binary_is_free = True  # or else only the worker may ask for an executable's binary
    own_cache_misses_headers = True
    makes_machine_code = False
    refuses_at_build = False  # looks at a binary only then, not when the program is created

    def steering(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The variables that may change what the compiler makes."""
        return {
            name: environment[name]
            for name in environment
            if name.startswith(self.variables) and not name.startswith(self.harmless)
        }

    def finding(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The other variables that a worker needs to reach this driver and its own cache."""
        wanted = LOADER_VARIABLES + self.harmless
        return {name: value for name, value in environment.items() if name.startswith(wanted)}

    def prepare_worker(self, scratch: str) -> None:
        """Called in the worker's child, with a directory of its own, before any driver loads."""

    def machine_codes(self, device: cl.Device, binary: bytes, options: bytes) -> Iterator[bytes]:
        """Forms of a binary, just loaded, that may load without compiling. The best is first."""
        yield from ()
