#include "attach/lookups.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "attach/attach.h"
#include "buffer.h"
#include "calls/extensions.h"
#include "helper/helper.h"
#include "helper/installation.h"
#include "patching.h"

// A loader calls this function of a driver right after it has looked it up, once for each platform.
typedef cl_int set_data_call(cl_platform_id, void *);
static _Thread_local set_data_call *set_data;

// The data is the loader's own table of calls: see `table_kept_by_loader` in attach.c.
static cl_int set_data_and_attach(cl_platform_id platform, void *data) {
    cl_int status = set_data(platform, data);
    attach_platform(platform);
    return status;
}

static void *find(table_entry finder, const char *name) {
    void *found = ((clGetExtensionFunctionAddress_call *)finder)(name);
    if (!found || strncmp(name, "clIcd", strlen("clIcd")) != 0)
        return in_place_of(name, found);
    if (!strcmp(name, "clIcdSetPlatformDispatchDataKHR")) {
        set_data = (set_data_call *)as_function(found);
        return as_address((table_entry)set_data_and_attach);
    }
    if (!strcmp(name, LISTER_NAME)) {
        start_helper_early();
        attach_platforms((clGetPlatformIDs_call *)as_function(found));
    }
    return found;
}

enum { FINDERS = 32 };
static _Atomic table_entry finders[FINDERS]; // the function behind each of ours

#define EVERY_FINDER(X) SIXTEEN(X, 0x0) SIXTEEN(X, 0x1)
#define DEFINE_FINDER(slot) \
    static void *finder_##slot(const char *name) { return find(finders[slot], name); }
#define FINDER(slot) (table_entry) finder_##slot,
EVERY_FINDER(DEFINE_FINDER)
static const table_entry our_finders[FINDERS] = {EVERY_FINDER(FINDER)};

table_entry finder_in_place_of(table_entry finder) {
    int slot = finder ? slot_of(finder, finders, FINDERS) : -1;
    return slot < 0 ? finder : our_finders[slot];
}

static const char finder_name[] = "clGetExtensionFunctionAddress";

static void *our_dlsym(void *library, const char *name) {
    if (library != RTLD_DEFAULT && library != RTLD_NEXT && !strcmp(name, finder_name))
        return as_address(finder_in_place_of(as_function(dlsym(library, name))));
    // The compiler makes this call a jump, so dlsym still sees who has called. A test checks that.
    return dlsym(library, name);
}

// A loader has the finder too, and must not be called: it may be starting, or would start. Every
// loader has clGetPlatformIDs and lacks the lister. Of the drivers, only Intel's for CPUs is alike.
static bool is_a_driver(const struct dl_phdr_info *loaded) {
    return defines(loaded, finder_name) && !is_a_layer_of_ours(loaded->dlpi_name) &&
           (defines(loaded, LISTER_NAME) || !defines(loaded, "clGetPlatformIDs") ||
            strstr(loaded->dlpi_name, "libintelocl"));
}

static int add_if_driver(struct dl_phdr_info *loaded, size_t size, void *paths) {
    (void)size;
    if (*loaded->dlpi_name && is_a_driver(loaded))
        append(paths, loaded->dlpi_name, strlen(loaded->dlpi_name) + 1);
    return 0;
}

// A loader reads its .icd files in any order, so it may have started drivers before it came to us.
static void attach_loaded_drivers(const char *loader) {
    struct buffer paths = {0};
    dl_iterate_phdr(add_if_driver, &paths);
    for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1) {
        const char *path = paths.data + at;
        bool is_the_loader = !strcmp(path, loader);
        void *driver = is_the_loader ? NULL : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
        void *finder = driver ? dlsym(driver, finder_name) : NULL;
        if (finder)
            find(as_function(finder), LISTER_NAME);
        if (driver)
            dlclose(driver);
    }
    discard(&paths);
}

void follow_loader(const void *loader) {
    const char *path = library_at(loader);
    if (!path || is_a_layer_of_ours(path)) // the call came through `find`, so we follow it already
        return;
    replace_import(loader, "dlsym", (table_entry)our_dlsym);
    attach_loaded_drivers(path);
}
