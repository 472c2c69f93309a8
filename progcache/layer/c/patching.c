#include "patching.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// The map is sorted by address, and slow to read. A library that was just loaded comes early in it.
int protection_at(const void *address) {
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL, *rest = NULL;
    size_t room = 0;
    uintptr_t start = 0, end = 0;
    while (maps && end <= (uintptr_t)address && getline(&line, &room, maps) > 0) {
        start = strtoul(line, &rest, 16);
        end = strtoul(rest + 1, &rest, 16);
    }
    int protection = NOT_MAPPED;
    if (start <= (uintptr_t)address && (uintptr_t)address < end && rest[1] == 'r')
        protection =
            PROT_READ | (rest[2] == 'w' ? PROT_WRITE : 0) | (rest[3] == 'x' ? PROT_EXEC : 0);
    free(line);
    if (maps)
        (void)fclose(maps);
    return protection;
}

bool overwrite(table_entry *table, const table_entry *changes, int entries) {
    int protection = protection_at(table);
    size_t offset = (uintptr_t)table % (size_t)sysconf(_SC_PAGESIZE);
    size_t size = offset + (size_t)entries * sizeof *table;
    char *pages = (char *)table - offset;
    bool is_locked = !(protection & PROT_WRITE);
    if (protection == NOT_MAPPED || (is_locked && mprotect(pages, size, protection | PROT_WRITE)))
        return false;
    for (int index = 0; index < entries; index++)
        if (changes[index])
            __atomic_store_n(&table[index], changes[index], __ATOMIC_RELEASE);
    if (is_locked)
        mprotect(pages, size, protection);
    return true;
}

struct library {
    uintptr_t inside, base; // an address by which to find it, and where it was loaded
    const Elf64_Dyn *dynamic;
    const char *path;
};

static void *pointer(uintptr_t address) {
    return (void *)address; // NOLINT(performance-no-int-to-ptr): the dynamic linker gives numbers
}

static struct library described(const struct dl_phdr_info *loaded) {
    struct library library = {.base = loaded->dlpi_addr, .path = loaded->dlpi_name};
    for (int index = 0; index < loaded->dlpi_phnum; index++)
        if (loaded->dlpi_phdr[index].p_type == PT_DYNAMIC)
            library.dynamic = pointer(loaded->dlpi_addr + loaded->dlpi_phdr[index].p_vaddr);
    return library;
}

static int find_library(struct dl_phdr_info *loaded, size_t size, void *argument) {
    (void)size;
    struct library *library = argument;
    bool is_it = false;
    for (int index = 0; index < loaded->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &loaded->dlpi_phdr[index];
        uintptr_t start = loaded->dlpi_addr + segment->p_vaddr;
        is_it |= segment->p_type == PT_LOAD && library->inside - start < segment->p_memsz;
    }
    if (is_it)
        *library = described(loaded);
    return is_it;
}

// `dladdr` would also search the library's symbols, which takes a millisecond in a large one.
const char *library_at(const void *inside) {
    struct library library = {.inside = (uintptr_t)inside};
    dl_iterate_phdr(find_library, &library);
    return library.path;
}

void pin_library_at(const void *inside) {
    const char *path = library_at(inside);
    if (path && *path && !dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror(); // the program must not find our error here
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

static bool is_definition(const struct library *library, uint32_t index, const char *name) {
    const Elf64_Sym *symbol = (const Elf64_Sym *)address_of(library, DT_SYMTAB) + index;
    const char *names = address_of(library, DT_STRTAB);
    return symbol->st_shndx != SHN_UNDEF && !strcmp(names + symbol->st_name, name);
}

// GNU's table has four numbers, a filter, the buckets, and then a hash for each exported symbol.
// A bucket gives its first symbol, and an odd hash marks its last.
static bool is_in_gnu_table(const struct library *library, const char *name) {
    const uint32_t *table = address_of(library, DT_GNU_HASH);
    const uint32_t *buckets = table + 4 + 2 * (size_t)table[2], *hashes = buckets + table[0];
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = 33 * hash + (unsigned char)*letter;
    for (uint32_t index = table[0] ? buckets[hash % table[0]] : 0; index;) {
        uint32_t its_hash = hashes[index - table[1]];
        if ((its_hash | 1) == (hash | 1) && is_definition(library, index, name))
            return true;
        index = its_hash & 1 ? 0 : index + 1;
    }
    return false;
}

bool defines(const struct dl_phdr_info *loaded, const char *name) {
    struct library library = described(loaded);
    if (!library.dynamic)
        return false;
    if (number_of(&library, DT_GNU_HASH))
        return is_in_gnu_table(&library, name);
    // The older table's second number is the count of all symbols.
    const uint32_t *table = number_of(&library, DT_HASH) ? address_of(&library, DT_HASH) : NULL;
    for (uint32_t index = 0; table && index < table[1]; index++)
        if (is_definition(&library, index, name))
            return true;
    return false;
}

// A relocation names a function that the library calls, and the place that holds its address.
static void replace_in(const struct library *library, int list_tag, int size_tag, const char *name,
                       table_entry ours) {
    const Elf64_Rela *relocations = address_of(library, list_tag);
    const Elf64_Sym *symbols = address_of(library, DT_SYMTAB);
    const char *names = address_of(library, DT_STRTAB);
    for (size_t index = 0; index < number_of(library, size_tag) / sizeof *relocations; index++) {
        size_t symbol = ELF64_R_SYM(relocations[index].r_info);
        if (symbol && !strcmp(names + symbols[symbol].st_name, name))
            overwrite(pointer(library->base + relocations[index].r_offset), &ours, 1);
    }
}

void replace_import(const void *inside, const char *name, table_entry ours) {
    struct library library = {.inside = (uintptr_t)inside};
    if (dl_iterate_phdr(find_library, &library) && library.dynamic) {
        replace_in(&library, DT_JMPREL, DT_PLTRELSZ, name, ours);
        replace_in(&library, DT_RELA, DT_RELASZ, name, ours);
    }
}
