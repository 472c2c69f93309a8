#include "attach/attach.h"

#include <stdatomic.h>
#include <string.h>

#include "calls/calls.h"
#include "helper/helper.h"
#include "helper/report.h"
#include "locks.h"
#include "patching.h"
#include "steering.h"
#include "tables.h"

enum { PLATFORMS = 64 };

static atomic_bool has_missed_a_driver;

#define EACH_TABLE(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

static table_entry watched(int table, int call) {
    note_changes();
    if (call != clGetDeviceIDs_at)
        start_helper_for_a_context();
    return tables[table].calls[call];
}

// A watched call may come without any handle, so each table has functions of its own for those.
#define WATCHED(table, name) ((name##_call *)watched(table, name##_at))
#define WATCHERS(table) \
    static cl_int list_devices_##table(cl_platform_id platform, uint64_t type, cl_uint room, \
                                       cl_device_id *devices, cl_uint *count) { \
        return WATCHED(table, clGetDeviceIDs)(platform, type, room, devices, count); \
    } \
    static cl_context of_devices_##table(const intptr_t *properties, cl_uint count, \
                                         const cl_device_id *devices, error_call notify, \
                                         void *data, cl_int *status) { \
        return WATCHED(table, clCreateContext)(properties, count, devices, notify, data, status); \
    } \
    static cl_context of_type_##table(const intptr_t *properties, uint64_t type, \
                                      error_call notify, void *data, cl_int *status) { \
        return WATCHED(table, clCreateContextFromType)(properties, type, notify, data, status); \
    }
EACH_TABLE(WATCHERS)

#define OURS(position, name, ...) [position] = (table_entry)our_##name,
#define TABLE(table) \
    {[clGetDeviceIDs_at] = (table_entry)list_devices_##table, \
     [clCreateContext_at] = (table_entry)of_devices_##table, \
     [clCreateContextFromType_at] = (table_entry)of_type_##table, \
     CALLS_REPLACED(OURS)},
static const table_entry our_tables[TABLES][TABLE_ENTRIES] = {EACH_TABLE(TABLE)};

// Keeps a copy of a table. Returns NULL if there is no room. The caller holds ATTACH_LOCK.
static const struct table *copy_table(const table_entry *calls, int entries, enum owner owner) {
    for (int index = 0; index < TABLES; index++) {
        struct table *table = &tables[index];
        if (table->owner == UNUSED) {
            memcpy(table->calls, calls, (size_t)entries * sizeof *calls);
            table->entries = entries;
            table->ours = our_tables[index];
            table->owner = owner; // last, because other threads use the table from here on
            return table;
        }
    }
    return NULL;
}

// This waits for the end, because a loader that loads us as a driver may yet take us as a layer.
__attribute__((destructor)) static void report_missed_driver(void) {
    if (has_missed_a_driver && !table_of_a_loader())
        report_uncached("a driver's table of calls cannot be written, so its builds were not seen");
}

// A table has no size. It is only known to hold the calls of its platform's version of OpenCL.
static int entries_of(cl_platform_id platform) {
    clGetPlatformInfo_call *ask =
        (clGetPlatformInfo_call *)dispatch_of(platform)[clGetPlatformInfo_at];
    char text[1024] = "";
    if (!ask || ask(platform, CL_PLATFORM_VERSION, sizeof text - 1, text, NULL) ||
        strncmp(text, "OpenCL ", strlen("OpenCL ")) != 0)
        return 0;
    const char *version = text + strlen("OpenCL ");
    if (strncmp(version, "2.2", 3) >= 0)
        return TABLE_ENTRIES;
    // 2.1 has IL too. But its drivers may take specialization constants, which we could not see.
    if (strncmp(version, "2.1", 3) >= 0)
        return clCloneKernel_at + 1;
    if (strncmp(version, "1.2", 3) >= 0)
        return clGetExtensionFunctionAddressForPlatform_at + 1;
    return clGetKernelWorkGroupInfo_at + 1;
}

// Puts our calls into a table, unless it holds other calls than the driver's.
static bool redirect(table_entry *table, const struct table *driver) {
    table_entry changes[TABLE_ENTRIES] = {0};
    bool has_changes = false;
    for (int index = 0; index < driver->entries; index++) {
        if (driver->ours[index] && driver->calls[index] && table[index] != driver->ours[index]) {
            if (table[index] != driver->calls[index])
                return false;
            changes[index] = driver->ours[index];
            has_changes = true;
        }
    }
    return !has_changes || overwrite(table, changes, driver->entries);
}

static const struct table *redirect_driver(cl_platform_id platform, int entries) {
    const struct table *driver = table_of_driver(platform);
    if (!driver)
        driver = copy_table(dispatch_of(platform), entries, OF_A_DRIVER);
    return driver && redirect(dispatch_of(platform), driver) ? driver : NULL;
}

// With cl_khr_icd 2.0, a loader may call through a table of its own. The driver marks its table
// with a tag, and every object then points to the loader's data, which begins with that table.
static table_entry *table_kept_by_loader(cl_platform_id platform) {
    static const uint64_t tag = 0x4F50454E434C3331; // "OPENCL31"
    bool is_tagged = (uintptr_t)dispatch_of(platform)[clGetPlatformIDs_at] == (uintptr_t)tag;
    return is_tagged ? ((table_entry **)platform)[1] : NULL;
}

// The memory map is slow to read, and most tables lie in a library.
static bool is_mapped(const void *address) {
    return library_at(address) || protection_at(address) != NOT_MAPPED;
}

bool attach_platform(cl_platform_id platform) {
    // Another layer may hand out platforms of its own, which need not have a table.
    bool has_table = platform && is_mapped(dispatch_of(platform)) && driver_function(platform);
    int entries = has_table ? entries_of(platform) : 0;
    if (entries)
        pin_library_at(driver_function(platform));
    // No driver call and no call of the dynamic linker is made under this lock. Another thread may
    // hold the linker's lock, inside a library's constructor, and be on its way here.
    take_lock(ATTACH_LOCK);
    const struct table *driver = entries ? redirect_driver(platform, entries) : NULL;
    table_entry *of_loader = driver ? table_kept_by_loader(platform) : NULL;
    bool is_attached = driver && (!of_loader || redirect(of_loader, driver));
    give_lock(ATTACH_LOCK);
    if (!is_attached)
        has_missed_a_driver = true;
    return is_attached && entries == TABLE_ENTRIES;
}

bool attach_platforms(clGetPlatformIDs_call *list) {
    cl_platform_id platforms[PLATFORMS] = {0};
    cl_uint count = 0;
    if (list(0, NULL, &count) || !count)
        return true;
    bool sees_all = count <= PLATFORMS;
    count = sees_all ? count : PLATFORMS;
    if (list(count, platforms, NULL))
        return false;
    for (cl_uint index = 0; index < count; index++)
        sees_all &= attach_platform(platforms[index]);
    return sees_all;
}

const table_entry *become_layer(const table_entry *next, const void *loader) {
    // A layer beneath us could change a build after we have made its key.
    const char *library = library_at(loader);
#define REFUSE_IF_OF_A_LAYER(position, ...) \
    if (library_at(as_address(next[position])) != library) \
        return NULL;
    CALLS_REPLACED(REFUSE_IF_OF_A_LAYER)
    take_lock(ATTACH_LOCK);
    const struct table *table = copy_table(next, TABLE_ENTRIES, OF_A_LOADER);
    give_lock(ATTACH_LOCK);
    return table ? table->ours : NULL;
}
