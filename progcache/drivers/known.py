"""The drivers that we know. Imports no pyopencl, so the worker stays small."""

from progcache.drivers.base import LOADER_VARIABLES, Driver
from progcache.drivers.intel import IntelCpu
from progcache.drivers.mesa import Mesa
from progcache.drivers.nvidia import Nvidia
from progcache.drivers.oclgrind import Oclgrind
from progcache.drivers.pocl import Pocl

_BY_PLATFORM = {
    "Portable Computing Language": Pocl(),
    "Intel(R) OpenCL": IntelCpu(),
    "NVIDIA CUDA": Nvidia(),
    "rusticl": Mesa(),
    "Clover": Mesa(),
    "Oclgrind": Oclgrind(),
}
_OTHER = Driver()


def driver_of(platform_name: str) -> Driver:
    return _BY_PLATFORM.get(platform_name, _OTHER)


def variable_prefixes() -> tuple[str, ...]:
    """Of every variable that finds or steers any driver."""
    drivers = (*_BY_PLATFORM.values(), _OTHER)
    return (*LOADER_VARIABLES, *(prefix for driver in drivers for prefix in driver.variables))
