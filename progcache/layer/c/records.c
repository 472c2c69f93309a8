#include "records.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "locks.h"

struct kernel {
    cl_kernel handle; // must come first: the tables compare records by it
    struct origin origin;
    unsigned references;
};

// RECORDS_LOCK guards these. It is never held during a driver call that may run a user's callback.
static void *programs, *kernels;

static int by_handle(const void *one, const void *other) {
    return memcmp(one, other, sizeof(void *));
}

static void *look_up(void **table, const void *handle) {
    void **found = tfind(&handle, table, by_handle);
    return found ? *found : NULL;
}

// Adds a record. It replaces any older one whose handle was released where the layer could not see.
static bool enlist(void **table, void *record) {
    void **node = tsearch(record, table, by_handle);
    if (node)
        *node = record;
    return node;
}

// A released program stays listed while it has kernels, if we answer for it: CL_KERNEL_PROGRAM can
// give its handle back. The caller must hold the program.
static void unlist_if_unused(struct program *program) {
    bool has_answers = program->result && program->result->answers.size;
    if (program->is_listed && !program->references && !(program->kernels && has_answers)) {
        if (look_up(&programs, program->handle) == program)
            tdelete(program, &programs, by_handle);
        program->is_listed = false;
        program->holds--;
    }
}

struct program *add_program(cl_program handle, cl_context context, enum kind kind) {
    struct program *program = handle ? malloc(sizeof *program) : NULL;
    if (!program)
        return NULL;
    *program = (struct program){.handle = handle,
                                .context = context,
                                .kind = kind,
                                .building = PTHREAD_MUTEX_INITIALIZER,
                                .holds = 2,
                                .references = 1,
                                .is_listed = true};
    take_lock(RECORDS_LOCK);
    bool added = enlist(&programs, program);
    give_lock(RECORDS_LOCK);
    if (added)
        return program;
    free(program);
    return NULL;
}

struct program *find_program(cl_program handle) {
    return count_program(handle, 0);
}

struct program *count_program(cl_program handle, int change) {
    take_lock(RECORDS_LOCK);
    struct program *program = look_up(&programs, handle);
    if (program)
        program->holds++;
    if (program && (program->references || change > 0)) {
        program->references += (unsigned)change;
        unlist_if_unused(program);
    }
    give_lock(RECORDS_LOCK);
    return program;
}

void drop_program(struct program *program) {
    if (program && !--program->holds) {
        drop_result(program->result);
        discard(&program->code);
        discard(&program->constants);
        pthread_mutex_destroy(&program->building);
        free(program);
    }
}

static struct origin hold_origin(struct origin origin) {
    origin.program->holds++;
    if (origin.result)
        origin.result->holds++;
    return origin;
}

struct result *result_of(struct program *program) {
    take_lock(RECORDS_LOCK);
    struct result *result = program->result;
    if (result)
        result->holds++;
    give_lock(RECORDS_LOCK);
    return result;
}

struct origin origin_in(cl_program handle) {
    take_lock(RECORDS_LOCK);
    struct program *program = look_up(&programs, handle);
    struct origin origin = {0};
    if (program)
        origin = hold_origin((struct origin){.program = program, .result = program->result});
    give_lock(RECORDS_LOCK);
    return origin;
}

void set_result(struct program *program, struct result *result) {
    take_lock(RECORDS_LOCK);
    struct result *old = program->result;
    program->result = result;
    give_lock(RECORDS_LOCK);
    drop_result(old);
}

void drop_result(struct result *result) {
    if (!result || --result->holds)
        return;
    if (result->loaded) {
        if (result->loaded != result->handle)
            NEXT(clReleaseProgram, result->loaded);
        NEXT(clReleaseProgram, result->handle);
    }
    if (result->twin)
        NEXT(clReleaseProgram, result->twin);
    if (result->in_full)
        NEXT(clReleaseProgram, result->in_full);
    free(result->options);
    discard(&result->devices);
    discard(&result->headers);
    discard(&result->message);
    free(result);
}

bool is_hit(const struct result *result) {
    return result && result->loaded;
}

cl_program code_of(const struct result *result, cl_program handle) {
    if (!is_hit(result))
        return handle;
    return result->is_rebuilt ? result->twin : result->loaded;
}

void replace_hits(void **words, size_t count) {
    take_lock(RECORDS_LOCK);
    for (size_t index = 0; index < count; index++) {
        const struct program *program = words[index] ? look_up(&programs, words[index]) : NULL;
        if (program)
            words[index] = code_of(program->result, program->handle);
    }
    give_lock(RECORDS_LOCK);
}

// A device that the driver accepts but the build did not name is a sub-device, or a parent.
uint32_t device_index(const struct result *result, cl_device_id device) {
    int index = index_of(&result->devices, device);
    return index < 0 ? 0 : (uint32_t)index;
}

void drop_origin(struct origin origin) {
    drop_result(origin.result);
    drop_program(origin.program);
}

bool add_kernel(cl_kernel handle, struct origin origin) {
    struct kernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return false;
    *kernel = (struct kernel){handle, origin, 1};
    take_lock(RECORDS_LOCK);
    bool added = enlist(&kernels, kernel);
    if (added) {
        hold_origin(origin);
        origin.program->kernels++;
    }
    give_lock(RECORDS_LOCK);
    if (!added)
        free(kernel);
    return added;
}

struct origin find_kernel(cl_kernel handle) {
    return count_kernel(handle, 0);
}

struct origin count_kernel(cl_kernel handle, int change) {
    struct origin origin = {0};
    take_lock(RECORDS_LOCK);
    struct kernel *kernel = look_up(&kernels, handle);
    if (kernel)
        kernel->references += (unsigned)change;
    if (kernel && kernel->references) {
        origin = hold_origin(kernel->origin);
    } else if (kernel) {
        origin = kernel->origin; // the caller takes over the kernel's holds
        tdelete(kernel, &kernels, by_handle);
        free(kernel);
        origin.program->kernels--;
        unlist_if_unused(origin.program);
    }
    give_lock(RECORDS_LOCK);
    return origin;
}

static struct use counted; // guarded by the lock; glibc 2.17's `twalk` passes no context

static void count_use(const void *node, VISIT order, int depth) {
    (void)depth;
    const struct kernel *kernel = *(const struct kernel *const *)node;
    bool is_of_this_driver = dispatch_of(kernel->handle) == dispatch_of(counted.code);
    if ((order != postorder && order != leaf) || !is_of_this_driver)
        return;
    cl_uint references = 0;
    NEXT(clGetKernelInfo, kernel->handle, CL_KERNEL_REFERENCE_COUNT, sizeof references, &references,
         NULL);
    counted.has_launches |= references > kernel->references;
    struct origin origin = kernel->origin;
    counted.references += code_of(origin.result, origin.program->handle) == counted.code;
}

struct use use_of(cl_program code) {
    take_lock(RECORDS_LOCK);
    const struct program *program = look_up(&programs, code);
    counted = (struct use){code, program ? program->references : 0, false};
    twalk(kernels, count_use);
    struct use use = counted;
    give_lock(RECORDS_LOCK);
    return use;
}
