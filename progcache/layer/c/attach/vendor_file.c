// ocl-icd 2.3.5 finds no platform if OCL_ICD_VENDORS is the path of an .icd file, and it has loaded
// anything from OCL_ICD_FILENAMES. It gives up before it calls us, so we must act as we are loaded.
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "helper/installation.h"
#include "patching.h"

static const char *vendor_file;

// The loader has no such fault for a name without a slash.
static char *overlook_slash(const char *text, int wanted) {
    return wanted == '/' && text == vendor_file ? NULL : strchr(text, wanted);
}

static int mend_if_loader(struct dl_phdr_info *loaded, size_t size, void *unused) {
    (void)size, (void)unused;
    if (strstr(loaded->dlpi_name, "libOpenCL"))
        replace_import(loaded->dlpi_phdr, "strchr", (table_entry)overlook_slash);
    return 0;
}

__attribute__((constructor)) static void keep_vendor_file_working(void) {
    const char *file = getenv("OCL_ICD_VENDORS"), *listed = getenv("OCL_ICD_FILENAMES");
    const char *suffix = file && strchr(file, '/') ? strrchr(file, '.') : NULL;
    if (!suffix || strcmp(suffix, ".icd") != 0 || !listed || !is_a_layer_of_ours(listed))
        return;
    vendor_file = file;
    dl_iterate_phdr(mend_if_loader, NULL);
    // This code will not run again for a loader that comes later. No loader needs us in the list:
    // those that can read such a file have layers.
    if (!strchr(listed, ':'))
        unsetenv("OCL_ICD_FILENAMES");
}
