// A driver that has no row: a library of another name around Oclgrind. It reads a variable of its
// own. Like Mali's, it has no binary to give before a kernel has been created.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch real;
static int has_kernel;

static cl_int platform_info(cl_platform_id platform, cl_platform_info query, size_t size,
                            void *value, size_t *needed) {
    static const char name[] = "Acme Platform";
    if (query != CL_PLATFORM_NAME)
        return real.clGetPlatformInfo(platform, query, size, value, needed);
    if (value && size < sizeof name)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, name, sizeof name);
    if (needed)
        *needed = sizeof name;
    return CL_SUCCESS;
}

// progcache finds a driver's library by the address of this function.
static cl_int device_info(cl_device_id device, cl_device_info query, size_t size, void *value,
                          size_t *needed) {
    return real.clGetDeviceInfo(device, query, size, value, needed);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices,
                    const char *options, void (*notify)(cl_program, void *), void *data) {
    char all[4096];
    const char *added = getenv("ACME_TUNING");
    snprintf(all, sizeof all, "%s%s%s", added ? added : "", added ? " " : "",
             options ? options : "");
    return real.clBuildProgram(program, count, devices, all, notify, data);
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *status) {
    has_kernel = 1;
    return real.clCreateKernel(program, name, status);
}

static cl_int program_info(cl_program program, cl_program_info query, size_t size, void *value,
                           size_t *needed) {
    if (query == CL_PROGRAM_BINARY_SIZES && !has_kernel)
        return CL_INVALID_PROGRAM_EXECUTABLE;
    return real.clGetProgramInfo(program, query, size, value, needed);
}

static void *of_oclgrind(const char *name) {
    void *library = dlopen(OCLGRIND, RTLD_NOW);
    void *(*find)(const char *) = dlsym(library, "clGetExtensionFunctionAddress");
    return find(name);
}

static cl_int platforms(cl_uint room, cl_platform_id *found, cl_uint *count) {
    cl_int (*list)(cl_uint, cl_platform_id *, cl_uint *) = of_oclgrind("clIcdGetPlatformIDsKHR");
    cl_platform_id platform = NULL;
    list(1, &platform, NULL);
    cl_icd_dispatch *table = *(cl_icd_dispatch **)platform;
    if (!real.clBuildProgram) {
        memcpy(&real, table, offsetof(cl_icd_dispatch, clCreateSubDevices));
        table->clGetPlatformInfo = platform_info;
        table->clGetDeviceInfo = device_info;
        table->clBuildProgram = build;
        table->clCreateKernel = create_kernel;
        table->clGetProgramInfo = program_info;
    }
    return list(room, found, count);
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo"))
        return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : platforms;
}
