from progcache.drivers.base import Driver


class IntelCpu(Driver):
    family = "intel"
    variables = ("CL_CONFIG_", "VOLCANO_")
    harmless = (
        *("CL_CONFIG_USE_LOGGER", "CL_CONFIG_LOG_FILE", "CL_CONFIG_TBB_NUM_WORKERS"),
        *("CL_CONFIG_CPU_FORCE_GLOBAL_MEM_SIZE", "CL_CONFIG_CPU_FORCE_MAX_MEM_ALLOC_SIZE"),
    )
    option_variables = ()
    own_cache_misses_headers = False  # it has none
