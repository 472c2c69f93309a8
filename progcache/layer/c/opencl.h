// The few OpenCL declarations that the layer needs, so that it builds without OpenCL's headers.
// A test checks every type, number and position here against those headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef void (*notify_call)(cl_program, void *);
typedef void (*error_call)(const char *, const void *, size_t, void *);

enum {
    CL_SUCCESS = 0,
    CL_OUT_OF_HOST_MEMORY = -6,
    CL_BUILD_ERROR = -2,
    CL_BUILD_IN_PROGRESS = -3,
    CL_BUILD_PROGRAM_FAILURE = -11,
    CL_COMPILE_PROGRAM_FAILURE = -15,
    CL_LINK_PROGRAM_FAILURE = -17,
    CL_INVALID_VALUE = -30,
    CL_INVALID_OPERATION = -59,
    CL_PLATFORM_VERSION = 0x0901,
    CL_DEVICE_PLATFORM = 0x1031,
    CL_DEVICE_PARENT_DEVICE = 0x1042,
    CL_CONTEXT_DEVICES = 0x1081,
    CL_PROGRAM_REFERENCE_COUNT = 0x1160,
    CL_PROGRAM_CONTEXT = 0x1161,
    CL_PROGRAM_NUM_DEVICES = 0x1162,
    CL_PROGRAM_DEVICES = 0x1163,
    CL_PROGRAM_SOURCE = 0x1164,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_NUM_KERNELS = 0x1167,
    CL_PROGRAM_KERNEL_NAMES = 0x1168,
    CL_PROGRAM_IL = 0x1169,
    CL_PROGRAM_BUILD_STATUS = 0x1181,
    CL_KERNEL_REFERENCE_COUNT = 0x1192,
    CL_KERNEL_PROGRAM = 0x1194,
    CL_LAYER_API_VERSION = 0x4240,
    CL_LAYER_NAME = 0x4241,
    CL_LAYER_API_VERSION_100 = 100,
};

#define FROM_IL_NAME "clCreateProgramWithILKHR"

// The last parameters of every query function: the query's name, and where the answer goes.
#define QUERY cl_uint, size_t, void *, size_t *
#define DEVICES cl_uint, const cl_device_id *

// X(position in the dispatch table, name, result, parameters...)
#define CALLS_ONLY_MADE(X) \
    X(0, clGetPlatformIDs, cl_int, cl_uint, cl_platform_id *, cl_uint *) \
    X(1, clGetPlatformInfo, cl_int, cl_platform_id, QUERY) \
    X(3, clGetDeviceInfo, cl_int, cl_device_id, QUERY) \
    X(8, clGetContextInfo, cl_int, cl_context, QUERY) \
    X(65, clGetExtensionFunctionAddress, void *, const char *)

// The layer passes these calls on unchanged, after it has called `note_changes` (steering.h).
#define CALLS_WATCHED(X) \
    X(2, clGetDeviceIDs, cl_int, cl_platform_id, uint64_t, cl_uint, cl_device_id *, cl_uint *) \
    X(4, clCreateContext, cl_context, const intptr_t *, DEVICES, error_call, void *, cl_int *) \
    X(5, clCreateContextFromType, cl_context, const intptr_t *, uint64_t, error_call, void *, \
      cl_int *)

#define CALLS_REPLACED(X) \
    X(7, clReleaseContext, cl_int, cl_context) \
    X(26, clCreateProgramWithSource, cl_program, cl_context, cl_uint, const char **, \
      const size_t *, cl_int *) \
    X(27, clCreateProgramWithBinary, cl_program, cl_context, DEVICES, const size_t *, \
      const unsigned char **, cl_int *, cl_int *) \
    X(28, clRetainProgram, cl_int, cl_program) \
    X(29, clReleaseProgram, cl_int, cl_program) \
    X(30, clBuildProgram, cl_int, cl_program, DEVICES, const char *, notify_call, void *) \
    X(32, clGetProgramInfo, cl_int, cl_program, QUERY) \
    X(33, clGetProgramBuildInfo, cl_int, cl_program, cl_device_id, QUERY) \
    X(34, clCreateKernel, cl_kernel, cl_program, const char *, cl_int *) \
    X(35, clCreateKernelsInProgram, cl_int, cl_program, cl_uint, cl_kernel *, cl_uint *) \
    X(36, clRetainKernel, cl_int, cl_kernel) \
    X(37, clReleaseKernel, cl_int, cl_kernel) \
    X(39, clGetKernelInfo, cl_int, cl_kernel, QUERY) \
    X(40, clGetKernelWorkGroupInfo, cl_int, cl_kernel, cl_device_id, QUERY) \
    X(97, clCreateProgramWithBuiltInKernels, cl_program, cl_context, DEVICES, const char *, \
      cl_int *) \
    X(98, clCompileProgram, cl_int, cl_program, DEVICES, const char *, cl_uint, \
      const cl_program *, const char **, notify_call, void *) \
    X(99, clLinkProgram, cl_program, cl_context, DEVICES, const char *, cl_uint, \
      const cl_program *, notify_call, void *, cl_int *) \
    X(101, clGetKernelArgInfo, cl_int, cl_kernel, cl_uint, QUERY) \
    X(107, clGetExtensionFunctionAddressForPlatform, void *, cl_platform_id, const char *) \
    X(137, clCloneKernel, cl_kernel, cl_kernel, cl_int *) \
    X(138, clCreateProgramWithIL, cl_program, cl_context, const void *, size_t, cl_int *) \
    X(145, clSetProgramSpecializationConstant, cl_int, cl_program, cl_uint, size_t, const void *)

#define DECLARE(position, name, result, ...) \
    typedef result name##_call(__VA_ARGS__); \
    enum { name##_at = (position) };
CALLS_ONLY_MADE(DECLARE)
CALLS_WATCHED(DECLARE)
CALLS_REPLACED(DECLARE)

enum { TABLE_ENTRIES = clSetProgramSpecializationConstant_at + 1 };

typedef void (*table_entry)(void);

// POSIX allows these two casts, though ISO C does not.
static inline void *as_address(table_entry function) {
    return __extension__(void *) function;
}

static inline table_entry as_function(const void *address) {
    return __extension__(table_entry) address;
}

// Every OpenCL object begins with a pointer to its driver's dispatch table.
static inline table_entry *dispatch_of(const void *handle) {
    return *(table_entry *const *)handle;
}
