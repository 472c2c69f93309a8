// The compile of every kernel is the device operation `build_poclbinary`. It lies in PoCL's private
// memory, so we replace it only if we find it beyond doubt, and only during an export.
#include "pocl/quick.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "patching.h"
#include "tables.h"

enum {
    DEVICE_WORDS = 512, // a device points to its table of operations within these
    TABLE_WORDS = 112   // enough to reach the operation, and too few to reach the next table's
};

typedef int operation(cl_program, cl_uint);

static operation *_Atomic compile_all; // of the first PoCL that we met; any other goes without
static _Thread_local operation *_Atomic *changed_slot;
static pthread_mutex_t exporting = PTHREAD_MUTEX_INITIALIZER;

static void begin_as_child(void) {
    exporting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; // its holder is in the parent
}

__attribute__((constructor)) static void prepare(void) {
    pthread_atfork(NULL, NULL, begin_as_child);
}

// Another thread may ask for a binary of its own meanwhile, and must get the full one.
static int stand_in(cl_program program, cl_uint device) {
    return changed_slot ? CL_SUCCESS : compile_all(program, device);
}

static bool find_operation(cl_device_id device) {
    const char *path = library_at(driver_function(device));
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return false;
    void *address = dlsym(library, "pocl_driver_build_poclbinary");
    dlclose(library);
    operation *found = (operation *)as_function(address), *known = NULL;
    return found && (atomic_compare_exchange_strong(&compile_all, &known, found) || known == found);
}

// Reading through /proc makes a bad pointer harmless. What cannot be read is left as it was.
static bool peek(int memory, const void *address, void *into, size_t size) {
    return pread(memory, into, size, (off_t)(uintptr_t)address) > 0;
}

// A table of operations begins with a pointer to its name.
static bool is_table_of_a_cpu(int memory, const void *table) {
    const void *name = NULL;
    char text[16] = "";
    return peek(memory, table, &name, sizeof name) && peek(memory, name, text, sizeof text - 1) &&
           (!strcmp(text, "pthread") || !strcmp(text, "basic") || !strcmp(text, "cpu") ||
            !strcmp(text, "cpu-minimal") || !strcmp(text, "cpu-tbb"));
}

static operation *_Atomic *find_slot(cl_device_id device) {
    int memory = find_operation(device) ? open("/proc/self/mem", O_RDONLY | O_CLOEXEC) : -1;
    if (memory < 0)
        return NULL;
    operation *_Atomic *words[DEVICE_WORDS] = {0}, *_Atomic *table = NULL, *_Atomic *slot = NULL;
    operation *operations[TABLE_WORDS] = {0};
    peek(memory, device, words, sizeof words);
    for (int index = 0; !table && index < DEVICE_WORDS; index++)
        table = is_table_of_a_cpu(memory, words[index]) ? words[index] : NULL;
    if (table)
        peek(memory, table, operations, sizeof operations);
    close(memory);
    int found = 0;
    for (int index = 0; index < TABLE_WORDS; index++) {
        if (operations[index] == compile_all || operations[index] == stand_in) {
            slot = &table[index];
            found++;
        }
    }
    return found == 1 ? slot : NULL;
}

bool has_quick_export(cl_device_id device) {
    return find_slot(device);
}

bool begin_quick_export(cl_device_id device) {
    operation *_Atomic *slot = find_slot(device);
    if (!slot)
        return false;
    pthread_mutex_lock(&exporting);
    changed_slot = slot;
    *slot = stand_in;
    return true;
}

void end_quick_export(void) {
    *changed_slot = compile_all;
    changed_slot = NULL;
    pthread_mutex_unlock(&exporting);
}
