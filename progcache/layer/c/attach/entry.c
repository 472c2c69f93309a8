// All that the library exports. A loader takes it as a layer from OPENCL_LAYERS, or as a driver
// from OCL_ICD_FILENAMES or an .icd file. That is only how we get to attach to the real drivers.
#include <dlfcn.h>
#include <string.h>

#include "answers.h"
#include "attach/attach.h"
#include "attach/lookups.h"
#include "calls/calls.h"
#include "helper/helper.h"
#include "helper/installation.h"
#include "patching.h"
#include "steering.h"

#define EXPORTED __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

// A private query, by which the hook and `Cache` tell the layer to ignore a build that they cache
// themselves. They pass a size of 1 before the build, and 0 after it.
enum { STAND_ASIDE = 0x70630000 };
// A private query, by which another copy of the layer hands us the loader that has loaded it.
enum { FOLLOW_LOADER = 0x70630001 };

EXPORTED cl_int clGetLayerInfo(cl_uint query, size_t size, void *value, size_t *size_needed) {
    struct destination to = {size, value, size_needed};
    switch (query) {
    case CL_LAYER_API_VERSION:
        return give(to, &(cl_uint){CL_LAYER_API_VERSION_100}, sizeof(cl_uint));
    case CL_LAYER_NAME:
        return give(to, "progcache", sizeof "progcache");
    case STAND_ASIDE:
        start_helper_only_for_builds();
        stand_aside(size != 0);
        return CL_SUCCESS;
    case FOLLOW_LOADER:
        if (prepare_helper())
            follow_loader(value);
        return CL_SUCCESS;
    default:
        return CL_INVALID_VALUE;
    }
}

static cl_int initialise(cl_uint entries, const table_entry *next, cl_uint *our_entries,
                         const table_entry **ours, const void *loader) {
    // A loader copies our table, and fills its empty entries from `next`.
    static _Thread_local table_entry calls[TABLE_ENTRIES];
    restore_layers_variable();
    if (entries < TABLE_ENTRIES || !next || !our_entries || !ours)
        return CL_INVALID_VALUE;
    if (!prepare_helper())
        return CL_INVALID_OPERATION;
    start_helper_early();
    pin_library_at(loader); // a program may unload it, as hwloc does, and we keep its tables
    bool sees_all = attach_platforms((clGetPlatformIDs_call *)next[clGetPlatformIDs_at]);
    const table_entry *as_layer = sees_all ? NULL : become_layer(next, loader);
    for (int index = 0; index < TABLE_ENTRIES; index++)
        calls[index] = as_layer ? as_layer[index] : NULL;
    // This call has no handle, so it never goes through a driver's table.
    calls[clGetExtensionFunctionAddress_at] =
        finder_in_place_of(next[clGetExtensionFunctionAddress_at]);
    *our_entries = TABLE_ENTRIES;
    *ours = calls;
    return CL_SUCCESS;
}

EXPORTED cl_int clInitLayer(cl_uint entries, const table_entry *next, cl_uint *our_entries,
                            const table_entry **ours) {
    return initialise(entries, next, our_entries, ours, CALLER);
}

// Newer loaders skip a layer that lacks the next two functions.
EXPORTED cl_int clInitLayerWithProperties(cl_uint entries, const table_entry *next,
                                          cl_uint *our_entries, const table_entry **ours,
                                          const void *properties) {
    (void)properties;
    return initialise(entries, next, our_entries, ours, CALLER);
}

EXPORTED cl_int clDeinitLayer(void) {
    return CL_SUCCESS;
}

// As a driver we have no way to list platforms, so the loader passes us over.
EXPORTED void *clGetExtensionFunctionAddress(const char *name) {
    if (!name || strcmp(name, LISTER_NAME) != 0)
        return NULL;
    typedef cl_int layer_info_call(cl_uint, size_t, void *, size_t *);
    void *other = other_copy();
    layer_info_call *ask_other =
        other ? (layer_info_call *)as_function(dlsym(other, "clGetLayerInfo")) : NULL;
    if (ask_other)
        ask_other(FOLLOW_LOADER, 0, CALLER, NULL);
    else if (prepare_helper())
        follow_loader(CALLER);
    return NULL;
}
