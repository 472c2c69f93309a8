// When preloaded, this takes the place of PoCL's own function in its table of operations. The slot
// then does not hold the address that PoCL exports, as it may not in a later version.
#include <dlfcn.h>
#include <string.h>

int pocl_driver_build_poclbinary(void *program, unsigned device) {
    int (*own)(void *, unsigned) = NULL;
    void *address = dlsym(dlopen("libpocl.so.2", RTLD_LAZY | RTLD_NOLOAD), __func__);
    memcpy(&own, &address, sizeof own);
    return own(program, device);
}
