// A user's own layer, which replaces the options of every build.
#include "common.h"

#include <CL/cl_layer.h>

static const cl_icd_dispatch *next;
static cl_icd_dispatch ours;
static __typeof__(clGetProgramInfo) *drivers_info;

static cl_int build(cl_program program, cl_uint count, const cl_device_id *chosen,
                    const char *options, void (*notify)(cl_program, void *), void *data) {
    (void)options; // drivers disagree on which of two -D wins
    return next->clBuildProgram(program, count, chosen, getenv("OTHER_LAYER_OPTION"), notify, data);
}

// With OTHER_LAYER_HIDES_KERNELS it stands in for a driver of OpenCL 1.1, which cannot list a
// program's kernels. For that it changes the driver's own table, before progcache does.
static cl_int info(cl_program program, cl_program_info query, size_t size, void *value,
                   size_t *size_needed) {
    if (query == CL_PROGRAM_KERNEL_NAMES || query == CL_PROGRAM_NUM_KERNELS)
        return CL_INVALID_VALUE;
    return drivers_info(program, query, size, value, size_needed);
}

cl_int clGetLayerInfo(cl_layer_info query, size_t size, void *value, size_t *size_needed) {
    if (query != CL_LAYER_API_VERSION)
        return CL_INVALID_VALUE;
    if (value && size >= sizeof(cl_uint))
        *(cl_uint *)value = CL_LAYER_API_VERSION_100;
    if (size_needed)
        *size_needed = sizeof(cl_uint);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch *target, cl_uint *our_entries,
                   const cl_icd_dispatch **table) {
    next = target;
    if (getenv("OTHER_LAYER_HIDES_KERNELS")) {
        cl_platform_id platform = NULL;
        next->clGetPlatformIDs(1, &platform, NULL);
        cl_icd_dispatch *of_driver = *(cl_icd_dispatch **)platform; // Intel's can be written
        drivers_info = of_driver->clGetProgramInfo;
        of_driver->clGetProgramInfo = info;
    } else {
        ours.clBuildProgram = build;
    }
    *our_entries = entries;
    *table = &ours;
    return CL_SUCCESS;
}

// Newer loaders pass over a layer that lacks these two.
cl_int clInitLayerWithProperties(cl_uint entries, const cl_icd_dispatch *target,
                                 cl_uint *our_entries, const cl_icd_dispatch **table,
                                 const cl_ulong *properties) {
    (void)properties;
    return clInitLayer(entries, target, our_entries, table);
}

cl_int clDeinitLayer(void) {
    return CL_SUCCESS;
}
