// Such a loader loads its drivers after us, and never calls us again. To load them ourselves, we
// would have to guess its rules, and might load one that it would not. But it looks up one function
// in each driver with dlsym. So we take the place of dlsym, for that loader's library alone.
#include "lookups.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "extensions.h"
#include "imports.h"
#include "patching.h"

static const char finder_name[] = "clGetExtensionFunctionAddress";

static void *our_dlsym(void *library, const char *name) {
    if (library != RTLD_DEFAULT && library != RTLD_NEXT && !strcmp(name, finder_name))
        return as_address(finder_in_place_of(as_function(dlsym(library, name))));
    // The compiler makes this call a jump, so dlsym still sees who has called. A test checks that.
    return dlsym(library, name);
}

// A script may have put drivers before us in the list. The loader has loaded those already.
static void attach_earlier_drivers(void) {
    const char *listed = secure_getenv("OCL_ICD_FILENAMES");
    char *names = listed ? strdup(listed) : NULL, *rest = names;
    for (const char *name = NULL; (name = strsep(&rest, ":")) && !strstr(name, "libprogcache_");) {
        void *driver = *name ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        table_entry find =
            driver ? finder_in_place_of(as_function(dlsym(driver, finder_name))) : NULL;
        if (find)
            ((clGetExtensionFunctionAddress_call *)find)(LISTER_NAME);
        if (driver)
            dlclose(driver);
    }
    free(names);
}

void follow_loader(const void *loader) {
    replace_import(loader, "dlsym", (table_entry)our_dlsym);
    attach_earlier_drivers();
}
