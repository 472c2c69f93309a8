// All that the library exports: the entry points of cl_loader_layers.
#include "answers.h"
#include "helper.h"
#include "job.h"
#include "loaders.h"

#define EXPORTED __attribute__((visibility("default")))

// A private query, by which the hook and `Cache` tell the layer to ignore a build that they cache
// themselves. They pass a size of 1 before the build, and 0 after it.
enum { STAND_ASIDE = 0x70630000 };

static _Thread_local bool stands_aside;
static atomic_bool has_other_door;

bool is_standing_aside(void) {
    return stands_aside;
}

EXPORTED cl_int clGetLayerInfo(cl_uint query, size_t size, void *value, size_t *size_needed) {
    struct destination to = {size, value, size_needed};
    switch (query) {
    case CL_LAYER_API_VERSION:
        return give(to, &(cl_uint){CL_LAYER_API_VERSION_100}, sizeof(cl_uint));
    case CL_LAYER_NAME:
        return give(to, "progcache", sizeof "progcache");
    case STAND_ASIDE:
        has_other_door = true;
        stands_aside = size;
        return CL_SUCCESS;
    default:
        return CL_INVALID_VALUE;
    }
}

static cl_int initialise(cl_uint entries, const table_entry *next, cl_uint *our_entries,
                         const table_entry **ours) {
    restore_layers_variable();
    if (entries < TABLE_ENTRIES || !next || !our_entries || !ours)
        return CL_INVALID_VALUE;
    bool is_listed_twice = next[clBuildProgram_at] == (table_entry)our_clBuildProgram;
    const table_entry *our_table = !is_listed_twice && prepare_helper() ? add_loader(next) : NULL;
    if (!our_table)
        return CL_INVALID_OPERATION;
    prepare_records();
    *our_entries = TABLE_ENTRIES;
    *ours = our_table;
    if (!has_other_door) // start it early, so that it starts up while the driver does
        start_helper();
    return CL_SUCCESS;
}

EXPORTED cl_int clInitLayer(cl_uint entries, const table_entry *next, cl_uint *our_entries,
                            const table_entry **ours) {
    return initialise(entries, next, our_entries, ours);
}

// Newer loaders skip a layer that lacks the next two functions.
EXPORTED cl_int clInitLayerWithProperties(cl_uint entries, const table_entry *next,
                                          cl_uint *our_entries, const table_entry **ours,
                                          const void *properties) {
    (void)properties;
    return initialise(entries, next, our_entries, ours);
}

EXPORTED cl_int clDeinitLayer(void) {
    return CL_SUCCESS;
}
