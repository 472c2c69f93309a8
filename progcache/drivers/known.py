"""The drivers that we know. Imports no pyopencl, so the worker stays small."""

from importlib import import_module

from progcache.drivers.base import LOADER_VARIABLES, Driver

# By platform name, each imported when it is met.
_KNOWN = {
    "Portable Computing Language": "pocl.Pocl",
    "Intel(R) OpenCL": "intel.IntelCpu",
    "NVIDIA CUDA": "nvidia.Nvidia",
    "rusticl": "mesa.Mesa",
    "Clover": "mesa.Mesa",
    "Oclgrind": "oclgrind.Oclgrind",
}


def driver_of(platform_name: str) -> Driver:
    module, _, name = _KNOWN.get(platform_name, "base.Driver").partition(".")
    driver: Driver = getattr(import_module(f"progcache.drivers.{module}"), name)()
    return driver


def all_drivers() -> list[Driver]:
    return [*map(driver_of, _KNOWN), Driver()]


def variable_prefixes() -> tuple[str, ...]:
    """Of every variable that finds or steers any driver."""
    return (*LOADER_VARIABLES, *(prefix for each in all_drivers() for prefix in each.variables))
