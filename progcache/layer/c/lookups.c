// Such a loader loads its drivers after us, and never calls us again. To load them ourselves, we
// would have to guess its rules, and might load one that it would not. But it looks up one function
// in each driver with dlsym. So we take the place of dlsym, for that loader's library alone.
#include "lookups.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "extensions.h"
#include "patching.h"

static const char finder_name[] = "clGetExtensionFunctionAddress";

static void *our_dlsym(void *library, const char *name) {
    if (library != RTLD_DEFAULT && library != RTLD_NEXT && !strcmp(name, finder_name))
        return as_address(finder_in_place_of(as_function(dlsym(library, name))));
    // The compiler makes this call a jump, so dlsym still sees who has called. A test checks that.
    return dlsym(library, name);
}

#if defined(__x86_64__) || defined(__aarch64__)
static const bool jumps_to_dlsym = true;
#else
static const bool jumps_to_dlsym = false;
#endif

struct library {
    uintptr_t inside, base; // an address by which to find it, and where it was loaded
    const Elf64_Dyn *dynamic;
};

static void *pointer(uintptr_t address) {
    void *found = NULL;
    memcpy(&found, &address, sizeof found);
    return found;
}

static int find_library(struct dl_phdr_info *loaded, size_t size, void *argument) {
    (void)size;
    struct library *library = argument;
    bool is_it = false;
    const Elf64_Dyn *dynamic = NULL;
    for (int place = 0; place < loaded->dlpi_phnum; place++) {
        const ElfW(Phdr) *segment = &loaded->dlpi_phdr[place];
        uintptr_t start = loaded->dlpi_addr + segment->p_vaddr;
        is_it |= segment->p_type == PT_LOAD && library->inside - start < segment->p_memsz;
        dynamic = segment->p_type == PT_DYNAMIC ? pointer(start) : dynamic;
    }
    if (is_it)
        *library = (struct library){library->inside, loaded->dlpi_addr, dynamic};
    return is_it;
}

static uintptr_t number_of(const struct library *library, int tag) {
    const Elf64_Dyn *entry = library->dynamic;
    while (entry->d_tag && entry->d_tag != tag)
        entry++;
    return entry->d_tag ? entry->d_un.d_val : 0;
}

// Some dynamic linkers add the library's base to these addresses, and some do not.
static const void *address_of(const struct library *library, int tag) {
    uintptr_t address = number_of(library, tag);
    return pointer(address < library->base ? library->base + address : address);
}

// A relocation names a function that the library calls, and the place that holds its address.
static void replace_dlsym(const struct library *library, int list_tag, int size_tag) {
    const Elf64_Rela *relocations = address_of(library, list_tag);
    const Elf64_Sym *symbols = address_of(library, DT_SYMTAB);
    const char *names = address_of(library, DT_STRTAB);
    for (size_t place = 0; place < number_of(library, size_tag) / sizeof *relocations; place++) {
        size_t symbol = ELF64_R_SYM(relocations[place].r_info);
        if (symbol && !strcmp(names + symbols[symbol].st_name, "dlsym"))
            overwrite(pointer(library->base + relocations[place].r_offset),
                      &(table_entry){(table_entry)our_dlsym}, 1);
    }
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
    struct library library = {.inside = (uintptr_t)loader};
    if (jumps_to_dlsym && dl_iterate_phdr(find_library, &library) && library.dynamic) {
        replace_dlsym(&library, DT_JMPREL, DT_PLTRELSZ);
        replace_dlsym(&library, DT_RELA, DT_RELASZ);
    }
    attach_earlier_drivers();
}
