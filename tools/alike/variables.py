"""The values with which each variable that a driver's row calls harmless is tried.

They are the values that the driver's manual names. A number or a path gets a few examples.
"""

# By the family of tools/drivers.py. Values are joined by "|".
VALUES = {
    "pocl": {
        "POCL_CACHE_DIR": "elsewhere",
        "POCL_KERNEL_CACHE": "0|1",
        "POCL_DEVICES": "pthread|basic|cpu|cpu-minimal",
        "POCL_MEMORY_LIMIT": "1",
        "POCL_DEBUG": "1|all|err|warn|general|memory|llvm|events|cache|locking|refcounts|timing|"
        "hsa,tce,cuda,vulkan,proxy",
        "POCL_TRACING": "cq|text|lttng",
        "POCL_TRACING_OPT": "events.txt",
        "POCL_TRACING_FILTER": "complete,running",
        "POCL_AFFINITY": "0|1",
        "POCL_MAX_COMPUTE_UNITS": "1",
        "POCL_MAX_PTHREAD_COUNT": "1",
        "POCL_PTHREAD_MIN_THREADS": "5",
        "POCL_CPU_MAX_CU_COUNT": "1",
        "POCL_CPU_MIN_CU_COUNT": "5",
    },
    "intel": {
        "CL_CONFIG_USE_LOGGER": "True|False",
        "CL_CONFIG_USER_LOGGER": "stderr|stdout|calls.txt",
        "CL_CONFIG_LOG_FILE": "log.txt",
        "CL_CONFIG_TBB_VERSION": "2021.1.0",
        "CL_CONFIG_TBB_DLL_PATH": "elsewhere",
        "CL_CONFIG_CPU_FORCE_GLOBAL_MEM_SIZE": "256MB|2GB",
        "CL_CONFIG_CPU_FORCE_MAX_MEM_ALLOC_SIZE": "128MB",
    },
    "nvidia": {
        "CUDA_CACHE_DISABLE": "0|1",
        "CUDA_CACHE_PATH": "elsewhere",
        "CUDA_CACHE_MAXSIZE": "1024",
        "CUDA_VISIBLE_DEVICES": "0",
        "CUDA_DEVICE_ORDER": "FASTEST_FIRST|PCI_BUS_ID",
        "CUDA_DEVICE_MAX_CONNECTIONS": "1|32",
        "CUDA_MPS_PIPE_DIRECTORY": "elsewhere",
        "CUDA_MODULE_LOADING": "DEFAULT|LAZY|EAGER",
        "CUDA_MODULE_DATA_LOADING": "DEFAULT|LAZY|EAGER",
        "CUDA_LAUNCH_BLOCKING": "0|1",
    },
    "rusticl": {
        "RUSTICL_ENABLE": "llvmpipe|llvmpipe:0|lp|swrast",
        "LP_CL": "0|1",
        "LP_NUM_THREADS": "0|1|4",
        "MESA_SHADER_CACHE_DISABLE": "true|false",
        "MESA_SHADER_CACHE_DIR": "elsewhere",
        "MESA_SHADER_CACHE_MAX_SIZE": "1K|1G",
    },
    "oclgrind": {
        "OCLGRIND_NUM_THREADS": "1|4",
        "OCLGRIND_LOG": "log.txt",
        "OCLGRIND_MAX_ERRORS": "1",
        "OCLGRIND_QUICK": "0|1",
    },
}


def settings_for(driver):
    """Each variable with one of its values, as a dict."""
    family = "rusticl" if driver.family == "clover" else driver.family
    table = VALUES[family]
    return [{name: value} for name, values in table.items() for value in values.split("|")]
