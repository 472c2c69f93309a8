from __future__ import annotations

import os
from collections.abc import Mapping

from progcache.drivers.base import Driver


class Pocl(Driver):
    family = "pocl"
    variables = ("POCL_",)
    harmless = (
        *("POCL_CACHE_DIR", "POCL_KERNEL_CACHE", "POCL_DEVICES", "POCL_MEMORY_LIMIT"),
        *("POCL_DEBUG", "POCL_TRACING", "POCL_AFFINITY", "POCL_MAX_COMPUTE_UNITS"),
        *("POCL_MAX_PTHREAD_COUNT", "POCL_PTHREAD_MIN_THREADS"),
        *("POCL_CPU_MAX_CU_COUNT", "POCL_CPU_MIN_CU_COUNT"),
    )
    option_variables = ("POCL_EXTRA_BUILD_FLAGS",)
    system_dirs = ()
    # Asking for a binary, or only for its size, compiles every kernel again: seconds to hours.
    binary_is_free = False
    own_cache_misses_headers = False  # it hashes the preprocessed text

    def finding(self, environment: Mapping[str, str]) -> dict[str, str]:
        # The code made at a kernel's first launch reaches the binary only through PoCL's cache.
        home = environment.get("XDG_CACHE_HOME")
        if not home and environment.get("HOME"):
            home = os.path.join(environment["HOME"], ".cache")
        default = {"POCL_CACHE_DIR": os.path.join(home, "pocl", "kcache")} if home else {}
        return default | super().finding(environment)
