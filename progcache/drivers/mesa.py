from progcache.drivers.base import Driver


class Mesa(Driver):
    """rusticl's own cache misses an edit to a header, as the base class assumes."""

    family = "mesa"
    variables = ("RUSTICL_", "CLOVER_", "LP_", "GALLIVM_", "MESA_", "NIR_", "ACO_", "AMD_DEBUG")
    harmless = ("RUSTICL_ENABLE", "LP_CL", "LP_NUM_THREADS", "MESA_SHADER_CACHE_")
    option_variables = ("CLOVER_EXTRA_BUILD_OPTIONS", "CLOVER_EXTRA_COMPILE_OPTIONS")
