#include "callers.h"

#include <execinfo.h>
#include <link.h>

struct frame {
    uintptr_t address;
    const char *library;
};

// `dladdr` would also search each library's symbols, which takes a millisecond in a large one.
static int find_library(struct dl_phdr_info *loaded, size_t size, void *argument) {
    (void)size;
    struct frame *frame = argument;
    for (int place = 0; place < loaded->dlpi_phnum; place++) {
        const ElfW(Phdr) *segment = &loaded->dlpi_phdr[place];
        uintptr_t start = loaded->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && frame->address - start < segment->p_memsz)
            frame->library = loaded->dlpi_name;
    }
    return frame->library != NULL;
}

void put_callers(struct buffer *message) {
    void *addresses[LAYER_STACK_FRAMES];
    int count = backtrace(addresses, LAYER_STACK_FRAMES);
    for (int place = 0; place < count; place++) {
        struct frame frame = {.address = (uintptr_t)addresses[place]};
        if (dl_iterate_phdr(find_library, &frame))
            put_text(message, frame.library);
    }
}
