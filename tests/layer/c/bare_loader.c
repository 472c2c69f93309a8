// Stands in for a loader without layers. It has the calls of examples/primes.c, and one driver.
// With READS_FILENAMES it is like Khronos's older loaders, and without like ocl-icd 2.2.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef cl_int lister(cl_uint, cl_platform_id *, cl_uint *);

static lister *lister_in(const char *path) {
    void *(*find)(const char *) = dlsym(dlopen(path, RTLD_NOW), "clGetExtensionFunctionAddress");
    return find("clIcdGetPlatformIDsKHR");
}

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    lister *list = NULL;
#ifdef READS_FILENAMES
    char *names = strdup(getenv("OCL_ICD_FILENAMES") ? getenv("OCL_ICD_FILENAMES") : "");
    for (char *name = strtok(names, ":"); name; name = strtok(NULL, ":")) {
        lister *found = lister_in(name);
        list = list ? list : found;
    }
    if (!dlsym(RTLD_NEXT, "cos")) // only the program links to libm, and the answer is the asker's
        abort();
#endif
    const char *vendors = getenv("OCL_ICD_VENDORS");
    char path[4096];
    snprintf(path, sizeof path, "%s/*.icd", vendors ? vendors : "/etc/OpenCL/vendors");
    glob_t files = {0};
    if (!list)
        glob(path, 0, NULL, &files);
    for (size_t index = 0; index < files.gl_pathc; index++) {
        FILE *file = fopen(files.gl_pathv[index], "r");
        bool is_read = file && fscanf(file, "%4095[^\n]", path) == 1 && !fclose(file);
        lister *found = is_read ? lister_in(path) : NULL;
        list = list ? list : found;
    }
    return list ? list(room, platforms, count) : CL_PLATFORM_NOT_FOUND_KHR;
}

// Each handle starts with its driver's table.
#define PASS_ON(result, name, handle, parameters, arguments) \
    result name parameters { return (*(cl_icd_dispatch **)(handle))->name arguments; }

// clang-format off
PASS_ON(cl_int, clGetDeviceIDs, a,
        (cl_platform_id a, cl_device_type b, cl_uint c, cl_device_id *d, cl_uint *e),
        (a, b, c, d, e))
PASS_ON(cl_context, clCreateContext, *c,
        (const cl_context_properties *a, cl_uint b, const cl_device_id *c,
         void (*d)(const char *, const void *, size_t, void *), void *e, cl_int *f),
        (a, b, c, d, e, f))
PASS_ON(cl_command_queue, clCreateCommandQueue, a,
        (cl_context a, cl_device_id b, cl_command_queue_properties c, cl_int *d), (a, b, c, d))
PASS_ON(cl_mem, clCreateBuffer, a,
        (cl_context a, cl_mem_flags b, size_t c, void *d, cl_int *e), (a, b, c, d, e))
PASS_ON(cl_program, clCreateProgramWithSource, a,
        (cl_context a, cl_uint b, const char **c, const size_t *d, cl_int *e), (a, b, c, d, e))
PASS_ON(cl_int, clBuildProgram, a,
        (cl_program a, cl_uint b, const cl_device_id *c, const char *d,
         void (*e)(cl_program, void *), void *f),
        (a, b, c, d, e, f))
PASS_ON(cl_kernel, clCreateKernel, a, (cl_program a, const char *b, cl_int *c), (a, b, c))
PASS_ON(cl_int, clSetKernelArg, a, (cl_kernel a, cl_uint b, size_t c, const void *d), (a, b, c, d))
PASS_ON(cl_int, clEnqueueNDRangeKernel, a,
        (cl_command_queue a, cl_kernel b, cl_uint c, const size_t *d, const size_t *e,
         const size_t *f, cl_uint g, const cl_event *h, cl_event *i),
        (a, b, c, d, e, f, g, h, i))
PASS_ON(cl_int, clEnqueueReadBuffer, a,
        (cl_command_queue a, cl_mem b, cl_bool c, size_t d, size_t e, void *f, cl_uint g,
         const cl_event *h, cl_event *i),
        (a, b, c, d, e, f, g, h, i))
// clang-format on
