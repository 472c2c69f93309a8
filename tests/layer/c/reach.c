// Programs with several drivers or several loaders, and drivers whose tables cannot be written.
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

static void *second_loader(void) {
    return dlopen(getenv("SECOND_LOADER"), RTLD_NOW);
}

#define OF(loader, name) ((__typeof__(name) *)dlsym(loader, #name))

static void show_protection(const void *address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char *line = NULL, *rest = NULL;
    for (size_t size = 0; getline(&line, &size, maps) > 0;)
        if (strtoul(line, &rest, 16) <= (size_t)address &&
            (size_t)address < strtoul(rest + 1, &rest, 16))
            printf("the table's page:%.5s\n", rest);
    free(line);
    fclose(maps);
}

// All the programs are alive together, so each call must find its own driver.
static void every_platform(void) {
    cl_platform_id platforms[8];
    cl_program programs[8];
    cl_context contexts[8];
    cl_device_id firsts[8];
    cl_uint count = 0;
    SHOW(clGetPlatformIDs(COUNT(platforms), platforms, &count));
    for (cl_uint index = 0; index < count; index++) {
        char name[128] = "";
        clGetPlatformInfo(platforms[index], CL_PLATFORM_NAME, sizeof name, name, NULL);
        printf("platform %u: %s\n", index, name);
        show_protection(*(void **)platforms[index]);
        clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_ALL, 1, &firsts[index], NULL);
        context = contexts[index] = clCreateContext(NULL, 1, &firsts[index], NULL, NULL, NULL);
        programs[index] = built(plain_source, "-DV=31");
    }
    for (cl_uint index = 0; index < count; index++) {
        context = contexts[index];
        printf("value: %d\n", value_on(programs[index], firsts[index]));
        clReleaseProgram(programs[index]);
        clReleaseContext(context);
    }
    context = NULL;
}

// The second loader never lists platforms, so it loads no layer.
static void building_through_the_second(void) {
    void *loader = second_loader();
    open_driver();
    const char *source = plain_source;
    cl_program program = OF(loader, clCreateProgramWithSource)(context, 1, &source, NULL, NULL);
    SHOW(OF(loader, clBuildProgram)(program, 0, NULL, "-DV=32", NULL, NULL));
    printf("value: %d\n", value_on(program, device));
    SHOW(OF(loader, clReleaseProgram)(program));
}

static void listing_through_the_second(void) {
    cl_uint count = 0;
    SHOW(OF(second_loader(), clGetPlatformIDs)(0, NULL, &count));
    SHOW(count);
}

static void *list_platforms(void *function) {
    cl_uint count = 0;
    ((__typeof__(clGetPlatformIDs) *)function)(0, NULL, &count);
    return NULL;
}

static void starting_both_at_once(void) {
    void *functions[] = {clGetPlatformIDs, dlsym(second_loader(), "clGetPlatformIDs")};
    pthread_t threads[4];
    for (size_t index = 0; index < COUNT(threads); index++)
        pthread_create(&threads[index], NULL, list_platforms, functions[index % 2]);
    for (size_t index = 0; index < COUNT(threads); index++)
        pthread_join(threads[index], NULL);
}

// No system here seals a library's pages, so this stands in for one. Only the layer's calls fail.
int mprotect(void *address, size_t size, int protection) {
    Dl_info caller;
    if (getenv("SEALED") && dladdr(__builtin_return_address(0), &caller) &&
        strstr(caller.dli_fname, "libprogcache")) {
        errno = EPERM;
        return -1;
    }
    return (int)syscall(SYS_mprotect, address, size, protection);
}

int main(int count, char **words) {
    static const struct situation all[] = {
        SITUATION(every_platform),
        SITUATION(building_through_the_second),
        SITUATION(listing_through_the_second),
        SITUATION(starting_both_at_once),
    };
    return count < 2 ? 2 : run_situations(words + 1, all, COUNT(all));
}
