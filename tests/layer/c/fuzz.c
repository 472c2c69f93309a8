// Feeds the layer damaged conversations. The helper and the driver are stand-ins here: a real
// driver crashes on a damaged binary, and this one reads every byte and counts its handles.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "answers.h"
#include "calls/calls.h"
#include "helper/helper.h"
#include "steering.h"
#include "tables.h"

static struct buffer script;
static int far_end, live_handles, builds_from_source;
static unsigned seed = 1;
static volatile char sink;

struct handle {
    int references;
    bool is_loaded;
};

static void *create(bool is_loaded) {
    struct handle *handle = malloc(sizeof *handle);
    *handle = (struct handle){1, is_loaded};
    live_handles++;
    return handle;
}

static cl_int retain(struct handle *handle) {
    return !++handle->references;
}

static cl_int release(struct handle *handle) {
    if (!--handle->references) {
        free(handle);
        live_handles--;
    }
    return CL_SUCCESS;
}

static void *from_source(void) {
    return create(false);
}

static void *from_binary(void *context, cl_uint count, void *devices, const size_t *sizes,
                         const char **binaries) {
    assert(context && count == 1 && devices);
    for (size_t at = 0; at < *sizes; at++)
        sink = (*binaries)[at];
    return create(true);
}

static cl_int build(struct handle *program, cl_uint count, void *devices, const char *options) {
    assert(!count == !devices);
    sink = (char)(options ? strlen(options) : 0);
    builds_from_source += !program->is_loaded;
    return CL_SUCCESS;
}

static void *create_kernel(struct handle *program, const char *name) {
    sink = (char)strlen(name);
    return create(program->is_loaded);
}

static cl_int info(void *handle, cl_uint query, size_t size, void *value, size_t *size_needed) {
    size_t word = 8;
    if (query == CL_PROGRAM_REFERENCE_COUNT)
        return give((struct destination){size, value, size_needed}, handle, sizeof(cl_uint));
    return handle && query == CL_PROGRAM_BINARIES
               ? CL_SUCCESS
               : give((struct destination){size, value, size_needed}, &word, sizeof word);
}

static cl_int refuse(void) {
    return CL_INVALID_VALUE;
}

#define AT(name, function) [name##_at] = (table_entry)(function)
static const table_entry driver[TABLE_ENTRIES] = {
    AT(clCreateProgramWithSource, from_source),
    AT(clCreateProgramWithBinary, from_binary),
    AT(clBuildProgram, build),
    AT(clCreateKernel, create_kernel),
    AT(clRetainProgram, retain),
    AT(clReleaseProgram, release),
    AT(clReleaseKernel, release),
    AT(clGetPlatformInfo, info),
    AT(clGetDeviceInfo, info),
    AT(clGetContextInfo, info),
    AT(clGetProgramInfo, info),
    AT(clGetKernelInfo, info),
    AT(clGetProgramBuildInfo, refuse),
    AT(clGetKernelWorkGroupInfo, refuse),
    AT(clGetKernelArgInfo, refuse),
};

table_entry next_call(const void *handle, int position) {
    (void)handle;
    return driver[position];
}

bool sees_call(const void *handle, int position) {
    return handle && position;
}

bool is_conversing(void) {
    return false;
}

void report_no_answer(void) {
    sink = 0;
}

void note_changes(void) {
}

void put_environments(struct buffer *message) {
    put_text(message, "");
}

const void *driver_function(const void *device) {
    (void)device;
    return NULL;
}

bool open_channel(struct channel *channel) {
    int pair[2];
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    assert(write(pair[1], script.data, script.size) == (ssize_t)script.size);
    shutdown(pair[1], SHUT_WR);
    far_end = pair[1];
    *channel = (struct channel){.socket = own_socket(pair[0])};
    return true;
}

void close_channel(struct channel *channel) {
    close(channel->socket.number);
    close(far_end);
}

static void damage(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 40, 0x1166, 0x7fffffff, ~0U};
    for (int changes = rand_r(&seed) % 3; changes >= 0 && script.size > 4; changes--) {
        size_t at = (size_t)rand_r(&seed) % (script.size - 4);
        int how = rand_r(&seed) % 8;
        if (!how)
            script.size = at;
        else if (how < 4)
            script.data[at] = (char)rand_r(&seed);
        else
            memcpy(script.data + at, &numbers[rand_r(&seed) % 14], sizeof *numbers);
    }
}

// Returns whether the build was a hit. Asserts that it was built once, and leaks no handle.
static bool use_a_program(void) {
    const char *source = "text";
    char value[16];
    builds_from_source = 0;
    cl_program program = our_clCreateProgramWithSource((cl_context)&seed, 1, &source, NULL, NULL);
    assert(!our_clBuildProgram(program, 0, NULL, "-DV=1", NULL, NULL));
    cl_kernel kernel = our_clCreateKernel(program, "k", NULL);
    bool was_hit = ((struct handle *)kernel)->is_loaded;
    assert(builds_from_source == !was_hit);
    our_clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, sizeof value, value, NULL);
    our_clGetKernelArgInfo(kernel, 0, 0x119A, sizeof value, value, NULL);
    our_clReleaseProgram(program);
    our_clReleaseKernel(kernel);
    assert(!live_handles);
    return was_hit;
}

// Takes a number of rounds, and an undamaged conversation on stdin. Prints the number of hits.
int main(int count, char **words) {
    static char whole[1 << 16];
    size_t size = fread(whole, 1, sizeof whole, stdin);
    int hits = 0, rounds = count > 1 ? atoi(words[1]) : 0;
    for (int round = 0; round < rounds; round++) {
        append(&script, whole, size);
        if (round)
            damage();
        hits += use_a_program();
        discard(&script);
    }
    printf("%d\n", hits);
    return 0;
}
