#include "imports.h"

#include <link.h>
#include <string.h>

#include "patching.h"

struct library {
    uintptr_t inside, base; // an address by which to find it, and where it was loaded
    const Elf64_Dyn *dynamic;
    const char *path;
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
        *library = (struct library){library->inside, loaded->dlpi_addr, dynamic, loaded->dlpi_name};
    return is_it;
}

// `dladdr` would also search the library's symbols, which takes a millisecond in a large one.
const char *library_at(const void *inside) {
    struct library library = {.inside = (uintptr_t)inside};
    dl_iterate_phdr(find_library, &library);
    return library.path;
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
static void replace_in(const struct library *library, int list_tag, int size_tag, const char *name,
                       table_entry ours) {
    const Elf64_Rela *relocations = address_of(library, list_tag);
    const Elf64_Sym *symbols = address_of(library, DT_SYMTAB);
    const char *names = address_of(library, DT_STRTAB);
    for (size_t place = 0; place < number_of(library, size_tag) / sizeof *relocations; place++) {
        size_t symbol = ELF64_R_SYM(relocations[place].r_info);
        if (symbol && !strcmp(names + symbols[symbol].st_name, name))
            overwrite(pointer(library->base + relocations[place].r_offset), &ours, 1);
    }
}

void replace_import(const void *inside, const char *name, table_entry ours) {
    struct library library = {.inside = (uintptr_t)inside};
    if (dl_iterate_phdr(find_library, &library) && library.dynamic) {
        replace_in(&library, DT_JMPREL, DT_PLTRELSZ, name, ours);
        replace_in(&library, DT_RELA, DT_RELASZ, name, ours);
    }
}
