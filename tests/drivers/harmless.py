"""The variables, files and programs that each driver uses, but that cannot change its code.

Each dict maps a reason to regular expressions, joined by blanks. Among files, "." is the working
directory, and "~" is the test machine's folder, which holds the drivers' own caches.
"""

from typing import NamedTuple


class Harmless(NamedTuple):
    variables: dict
    files: dict
    programs: dict = {}  # noqa: RUF012


EVERY_DRIVER = Harmless(
    variables={
        "the test program's own": r"PROGCACHE_TEST_\w+",
        "the loader's; a layer's changes reach the key": r"OPENCL_LAYERS OPENCL_LAYER_PATH",
        "they choose a folder for temporary files or a cache": "TMPDIR TMP TEMP TEMPDIR HOME "
        "XDG_CACHE_HOME",
        "they choose threads and their cores": r"HWLOC_\w+",
        "it tunes the C++ runtime's memory": "GLIBCXX_TUNABLES",
        "LLVM reads it only to keep its linker from dropping code": "bar LLVM_IGNORED_ENV_VAR",
        "it names the producer in bitcode's symbol table": "LLVM_OVERRIDE_PRODUCER",
        "it names a log of Apple's assembler": "AS_SECURE_LOG_FILE",
        "it spells the working directory in debug information": "PWD",
    },
    files={
        "the test program's own": r".*/show_getenv\.so .*/searching",
        "the loader's": r"~/vendors-[\w-]+(/driver\.icd)? /etc/OpenCL/layers",
        "the dynamic linker's search": r"/etc/ld\.so\.(cache|preload) "
        r".*/(glibc-hwcaps|tls|haswell|xeon_phi|avx512_1|x86_64)(/[\w/-]+)? /usr/lib/lib "
        r"/usr/local/nvidia/lib(64)?",
        "libraries that only the system's libraries need": r".*/lib(bsd|md|icu\w+|udev|cap|iconv|"
        r"tbbmalloc|hsakmt)\.so.*",
        "the kernel tells of the machine; the CPU's flags are in the key": "/proc/.* "
        "/sys/.* /dev/.*",
        "the driver's own cache; a salt covers what that overlooks": "~/caches.*",
        "clang opens the folder that a made-up one would be in": "/ /tmp",
        "clang looks beside the source's made-up name": r"\./input\.cl \./modules\.idx",
    },
)

_LINKING = "clang looks for the system's linker and libraries, which only wrap the finished code"
POCL = Harmless(
    variables={
        "they choose a cache, devices, memory, threads or debug output": r"POCL_CACHE_DIR "
        r"POCL_KERNEL_CACHE POCL_DEVICES POCL_MEMORY_LIMIT POCL_DEBUG\w* POCL_TRACING "
        r"POCL_AFFINITY "
        r"POCL_MAX_COMPUTE_UNITS POCL_MAX_PTHREAD_COUNT POCL_PTHREAD_MIN_THREADS "
        r"POCL_CPU_M(AX|IN)_CU_COUNT",
        _LINKING: "PATH COMPILER_PATH LIBRARY_PATH ROCM_PATH CONDA_BUILD_SYSROOT "
        "CLANG_NO_DEFAULT_CONFIG",
        "it makes clang crash on purpose": "FORCE_CLANG_DIAGNOSTICS_CRASH",
    },
    files={
        _LINKING: r".*/([\w-]+-)?ld(\.\w+)? .*/os-release .*/lib(32|64|x32)?/gcc(-cross)?(/.*)? "
        r".*/lib(32|64|x32) "
        r".*/bin/[\w-]+\.cfg .*/lib/(clang/.*|x86_64-[\w-]+) .*/bin/clang(-\d+)? /opt/rh(/.*)? "
        r"/usr/x86_64-linux-gnu/.* /etc/([\w-]+[-_](release|version)|env\.d/gcc)",
        "on the way, clang looks for toolkits that it has no use for": r".*/ptxas "
        r".*/nvvm/libdevice.* "
        r".*/cuda\.h .*/\.hipVersion .*/hip/version /opt /opt/rocm /usr/(local|lib)/cuda.* "
        r"/etc/alternatives/cuda",
        "hwloc's plug-ins find devices": r".*/hwloc(/.*)?",
    },
    programs={"it wraps the finished code as a shared library": r"([\w-]+-)?ld"},
)
INTEL = Harmless(
    variables={
        "they choose a log, or the memory that is offered": r"CL_CONFIG_USER_LOGGER "
        r"CL_CONFIG_LOG_FILE "
        r"CL_CONFIG_CPU_FORCE_(GLOBAL_MEM|MAX_MEM_ALLOC)_SIZE CL_DISABLE_STACK_TRACE",
        "they choose threads, their cores and their memory": r"(SYCL|DPCPP)_CPU_(NUM_CUS|PLACES|"
        r"CU_AFFINITY|SCHEDULE) (OCL_)?TBB_\w+",
        "they attach a profiler": r"INTEL_LIBITTNOTIFY64 INTEL_ITTNOTIFY_GROUPS KMP_FOR_\w+ "
        r"CL_ITT_CONFIG_\w+",
    },
    files={
        "a running kernel calls it, also after a hit": r".*/(lib|__)ocl_svml_\w+\.so",
        "it is looked for one folder up, where no package puts it": r".*/clbltfnshared\.rtl",
    },
)
INTEL_GPU = Harmless(
    variables={
        "they choose a device, which then tells what it is": r"SetCommandStreamReceiver "
        r"ProductFamilyOverride ZE_AFFINITY_MASK ZEX_NUMBER_OF_CCS ZE_ENABLE_PCI_ID_DEVICE_ORDER",
        "it chooses the driver's own cache": "cl_cache_dir",
    },
    files={
        "it writes them: a log, and the simulated GPU's commands": r"\./igdrcl\.log \./\w+\.aub",
        "its own cache; a salt covers the headers": r"\./cl_cache/.*",
        "it shares video surfaces": r".*/libva\.so.*",
    },
)
NVIDIA = Harmless(
    variables={
        "they choose a cache, devices, or when code is loaded": r"CUDA_CACHE_\w+ "
        r"CUDA_VISIBLE_DEVICES "
        r"CUDA_DEVICE_\w+ CUDA_MPS_\w+ CUDA_MODULE_\w+ CUDA_LAUNCH_BLOCKING",
        "they attach a debugger or a profiler, or write a dump": r"CUDBG_\w+ CUDA_INJECTION64_PATH "
        r"CUDA_COREDUMP_\w+ __RM_\w+ NV_PROFILE_\w+",
        "they steer memory, queues and power, not the compiler": r"CUDA_EGL\w+ "
        r"CUDA_CONFIDENTIAL_COMPUTE_\w+ CUDA_REDUCE_API_SERIALIZATION CUDA_GRAPHS_\w+ "
        r"CUDA_SCALE_LAUNCH_QUEUES CUDA_USE_NVP2P CUDA_SET_WATCHDOG CUDA_DROP_TO_IDLE "
        r"CUDA_COPY_SPLIT_THRESHOLD_MB CUDA_BUFFER_PAGE_IN\w*",
        "they write the compiler's settings to a file, or serialize it": "DUMP_KNOBS_TO_FILE "
        "LIBNVVM_DISABLE_CONCURRENT_API",
        "a name that is no text, which no shell can set": r".*\\\d\d\d.*",
    },
    files={
        "profiles set graphics and power for named programs": r".*/nvidia-application-profile.*",
        "the source's made-up name, and a list of headers that it writes": r"\./<kernel> "
        r"/tmp/dep-\w+\.d",
        "the time zone, for __TIME__, whose use is a bypass": "/usr/share/zoneinfo/.*",
        "it would make the device's files": r".*/nvidia-modprobe .*/nvidia(ctl|-uvm|\d+)",
    },
)
ROCM = Harmless(
    variables={
        "they steer memory, queues, tools and logs of the runtime below": r"HSA_\w+ HSAKMT_\w+ "
        r"ROCR_VISIBLE_DEVICES OPENCL_USE_NC_MEMORY_POLICY",
        "clang looks for a linker and for HIP, but has the first built in": "PATH COMPILER_PATH "
        "HIP_PATH ROCM_PATH HIP_DEVICE_LIB_PATH CLANG_NO_DEFAULT_CONFIG",
        "they serve Objective-C": r"OBJC(PLUS)?_INCLUDE_PATH",
        "it sets __DATE__, whose use is a bypass": "SOURCE_DATE_EPOCH",
        "they add a note to the linker's output, or save its input": r"LLD_\w+ "
        r"ELF_PACKAGE_METADATA",
    },
    files={
        "its temporary files": r"/tmp/comgr-.* /tmp/OCL\w+",
        "clang looks for a linker and libraries, but has its own built in": r".*ld\.lld "
        r".*/hip/version .*/\.hipVersion .*/amdgcn(/bitcode|-amd-amdhsa) /opt /opt/rocm",
    },
)
_OPENGL = (
    r"mesa_\w+ pp_\w+ "
    r"(force|allow|disable|glsl|glthread|transcode|ignore|keep|always|alias|vs)_\w+ "
    r"do_dce_\w+ reuse_gl_names override_vram_size (glx|indirect_gl)_\w+ adaptive_sync LIBGL_\w+ "
    r"DRAW_\w+ TGSI_\w+ LP_NO_RAST MESA_GLSL_\w+ MESA_HW_ACCEL_SELECT (AMD|R600)_TEX_ANISO EQAA "
    r"AMD_DEBUG_DPBB_\w+"
)
MESA = Harmless(
    variables={
        "they steer OpenGL": _OPENGL,
        "they choose a device, which then tells what it is": "RUSTICL_ENABLE LP_CL GALLIUM_DRIVER "
        "MESA_LOADER_DRIVER_OVERRIDE device_id dri_driver AMDGPU_GPU_ID AMDGPU_ASIC_ID_TABLE_PATH",
        "they choose a cache, threads or queues": r"MESA_(SHADER|DISK)_CACHE_\w+ LP_NUM_THREADS "
        r"RUST_MIN_STACK AMD_CU_MASK AMD_USERQ AMD_PRIORITY",
        "they trace, test or skip launches": r"GALLIUM_(PRINT_OPTIONS|DUMP_\w+|DDEBUG) "
        r"GALLIUM_(TRACE|NOOP|TESTS) "
        r"MESA_GPU_TRACE\w+ SI_GPU_TRACEPOINT "
        r"RADEON_(NOOP|DUMP_SHADERS|PC_\w+|DISABLE_PERFCOUNTERS) "
        r"AMD_(PARSE_IB|ROLLS|TEST|PRINT_SHADOW_REGS) EXPAT_\w+ DRM_SHIM_DEBUG",
        "it finds Clover's back end": "GALLIUM_PIPE_SEARCH_DIR",
        "they choose among the drirc files": "MESA_DRICONF_EXECUTABLE_OVERRIDE MESA_PROCESS_NAME "
        "DRIRC_CONFIGDIR",
    },
    files={
        "they steer the making of machine code from the binary, also on a hit": ".*drirc.*",
        "Clover's back end makes machine code from the binary, also on a hit": r".*/pipe_\w+\.so",
        "it names the device": r".*/amdgpu\.ids",
        "the test's stand-in for a GPU": r".*_drm_shim\.so",
        "clang tries folders beside its own headers": r".*/lib/clang/[\d.]+(/include(/include)?)?",
    },
)
OCLGRIND = Harmless(
    variables={
        "they choose threads, a log, or which items run": "OCLGRIND_NUM_THREADS OCLGRIND_LOG "
        "OCLGRIND_MAX_ERRORS OCLGRIND_QUICK"
    },
    files={
        "clang takes the folder of Oclgrind's headers for the root": r".*/oclgrind/[\d.]+/usr.* "
        r"/remapped/opencl-c\.h"
    },
)

_BY_DRIVER = {
    "pocl": POCL,
    "intel": INTEL,
    "intel-gpu": INTEL_GPU,
    "nvidia": NVIDIA,
    "rocm": ROCM,
    "rusticl": MESA,
    "clover": MESA,
    "oclgrind": OCLGRIND,
}


def of(driver):
    return Harmless(*(a | b for a, b in zip(EVERY_DRIVER, _BY_DRIVER[driver], strict=True)))
