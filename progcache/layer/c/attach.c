#include "attach.h"

#include <pthread.h>
#include <string.h>

#include "helper.h"
#include "patching.h"
#include "tables.h"

enum { PLATFORMS = 64 };

// No driver call and no call of the dynamic linker is made under this lock. Another thread may hold
// the linker's lock, inside a library's constructor, and be on its way here.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_missed_a_driver;

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void give_lock(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void prepare(void) {
    pthread_atfork(take_lock, give_lock, give_lock);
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
    for (int place = 0; place < driver->entries; place++) {
        if (driver->ours[place] && driver->calls[place] && table[place] != driver->ours[place]) {
            if (table[place] != driver->calls[place])
                return false;
            changes[place] = driver->ours[place];
            has_changes = true;
        }
    }
    return !has_changes || overwrite(table, changes, driver->entries);
}

static const struct table *redirect_driver(cl_platform_id platform, int entries) {
    const struct table *known = table_of_driver(platform);
    if (known)
        return redirect(dispatch_of(platform), known) ? known : NULL;
    struct table *driver = copy_table(dispatch_of(platform), entries);
    if (!driver)
        return NULL;
    driver->owner = OF_A_DRIVER; // first, because another thread may call us at once
    return redirect(dispatch_of(platform), driver) ? driver : NULL;
}

// With cl_khr_icd 2.0, a loader may call through a table of its own. The driver marks its table
// with a tag, and every object then points to the loader's data, which begins with that table.
static table_entry *table_kept_by_loader(cl_platform_id platform) {
    static const uint64_t tag = 0x4F50454E434C3331; // "OPENCL31"
    bool is_tagged = (uintptr_t)dispatch_of(platform)[clGetPlatformIDs_at] == (uintptr_t)tag;
    return is_tagged ? ((table_entry **)platform)[1] : NULL;
}

bool attach_platform(cl_platform_id platform) {
    // Another layer may hand out platforms of its own, which need not have a table.
    bool has_table =
        platform && protection_at(dispatch_of(platform)) != NOT_MAPPED && driver_function(platform);
    int entries = has_table ? entries_of(platform) : 0;
    if (entries)
        pin_library_of(driver_function(platform));
    take_lock();
    const struct table *driver = entries ? redirect_driver(platform, entries) : NULL;
    table_entry *of_loader = driver ? table_kept_by_loader(platform) : NULL;
    bool is_attached = driver && (!of_loader || redirect(of_loader, driver));
    give_lock();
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
    for (cl_uint place = 0; place < count; place++)
        sees_all &= attach_platform(platforms[place]);
    return sees_all;
}

const table_entry *become_layer(const table_entry *next, table_entry loader) {
    // A layer beneath us could change a build after we have made its key.
    const void *library = library_of(loader);
#define REFUSE_IF_OF_A_LAYER(position, ...) \
    if (library_of(next[position]) != library) \
        return NULL;
    CALLS_REPLACED(REFUSE_IF_OF_A_LAYER)
    take_lock();
    struct table *table = copy_table(next, TABLE_ENTRIES);
    if (table)
        table->owner = OF_A_LOADER;
    give_lock();
    return table ? table->ours : NULL;
}
