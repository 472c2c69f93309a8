from __future__ import annotations

from typing import TYPE_CHECKING

from progcache.drivers.base import Driver

if TYPE_CHECKING:
    import pyopencl as cl


class Nvidia(Driver):
    family = "nvidia"
    variables = ("CUDA_", "__NV_")
    harmless = (
        *("CUDA_CACHE_", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_", "CUDA_MPS_", "CUDA_MODULE_"),
        "CUDA_LAUNCH_BLOCKING",
        # The toolkit's and container images' own, which the driver never reads.
        *("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR", "CUDA_TOOLKIT", "CUDA_ARCH"),
        *("CUDA_INC", "CUDA_LIB", "CUDA_BIN", "CUDA_VERSION", "CUDA_DRIVER_VERSION"),
    )
    option_variables = ()
    refuses_at_build = True
    # The binary is PTX, which the driver compiles again unless its own cache has the result.
    makes_machine_code = True

    def machine_code(self, device: cl.Device, binary: bytes, options: bytes) -> bytes:
        from progcache.drivers import nvidia_linker

        return nvidia_linker.cubin(device, binary, options)
