// Queries about a program. On a hit, the user's handle answers about the source, the loaded program
// answers about the code, and the stored answers supply what neither knows.
#include "answers.h"
#include "calls/calls.h"
#include "calls/late.h"
#include "calls/twins.h"

static cl_int forward(cl_program program, cl_uint query, struct destination to) {
    return NEXT(clGetProgramInfo, program, query, to.size, to.value, to.size_needed);
}

// Some drivers count a program's kernels among its references, so a loaded program is asked too.
static cl_int reference_count(struct program *program, const struct result *result,
                              cl_program handle, struct destination to) {
    cl_program counted = is_hit(result) ? result->loaded : handle;
    cl_uint count = 0;
    cl_int status = forward(counted, CL_PROGRAM_REFERENCE_COUNT,
                            (struct destination){sizeof count, &count, NULL});
    count -= late_references(counted);
    if (is_hit(result))
        count += (counted == handle ? 0 : program->references) - 1;
    return status ? status : give(to, &count, sizeof count);
}

static size_t list_devices(cl_program program, struct buffer *devices) {
    size_t size = 0;
    forward(program, CL_PROGRAM_DEVICES, (struct destination){0, NULL, &size});
    bool is_listed =
        extend(devices, size) &&
        !forward(program, CL_PROGRAM_DEVICES, (struct destination){size, devices->data, NULL});
    return is_listed ? item_count(devices) : 0;
}

// `from` and `to` each have one value per device. Copies the values of the devices that both have.
static void copy_matching(const struct buffer *from_devices, const size_t *from,
                          const struct buffer *to_devices, size_t *to) {
    for (uint32_t source = 0; source < item_count(from_devices); source++)
        for (uint32_t target = 0; target < item_count(to_devices); target++)
            if (item_at(from_devices, source) == item_at(to_devices, target))
                to[target] = from[source];
}

// Answers a query for binaries or their sizes. The caller's list has an item for each of the
// handle's devices, but the loaded program has only the build's devices, in the build's order.
static cl_int binaries(const struct result *hit, cl_uint query, struct destination to) {
    struct buffer all = {0}, built = {0}, theirs = {0}, ours = {0};
    size_t *blank = extend(&theirs, list_devices(hit->handle, &all) * sizeof(size_t));
    size_t *list = extend(&ours, list_devices(hit->loaded, &built) * sizeof(size_t));
    cl_int status = CL_OUT_OF_HOST_MEMORY;
    if (theirs.size && ours.size)
        status = to.value && to.size < theirs.size ? CL_INVALID_VALUE : CL_SUCCESS;
    if (!status && to.value) {
        if (query == CL_PROGRAM_BINARIES)
            copy_matching(&all, to.value, &built, list);
        status = forward(hit->loaded, query, (struct destination){ours.size, list, NULL});
        if (!status && query == CL_PROGRAM_BINARY_SIZES) {
            copy_matching(&built, list, &all, blank);
            give(to, blank, theirs.size);
        }
    }
    if (!status && to.size_needed)
        *to.size_needed = theirs.size;
    discard(&all);
    discard(&built);
    discard(&theirs);
    discard(&ours);
    return status;
}

static cl_int program_info(struct result *hit, cl_uint query, struct destination to) {
    struct question question = {.call = clGetProgramInfo_at, .query = query};
    struct answer answer;
    if (!hit->is_rebuilt && find_answer(section_of(hit->answers, ""), question, &answer)) {
        size_t size = 0; // Clover gives this number in four bytes
        if (query == CL_PROGRAM_NUM_KERNELS &&
            !forward(hit->loaded, query, (struct destination){0, NULL, &size}) &&
            size < answer.value.size)
            answer.value.size = size;
        return give_answer(to, answer);
    }
    switch (query) {
    case CL_PROGRAM_BINARY_SIZES:
    case CL_PROGRAM_BINARIES:
        if (holder_of_code(hit, hit->handle) != hit->loaded)
            return forward(hit->twin, query, to);
        return binaries(hit, query, to);
    case CL_PROGRAM_NUM_KERNELS:
    case CL_PROGRAM_KERNEL_NAMES:
        return forward(holder_of_code(hit, hit->handle), query, to);
    case CL_PROGRAM_CONTEXT:
    case CL_PROGRAM_NUM_DEVICES:
    case CL_PROGRAM_DEVICES:
    case CL_PROGRAM_SOURCE:
    case CL_PROGRAM_IL:
        return forward(hit->handle, query, to);
    default:
        return forward(code_of(hit, hit->handle), query, to);
    }
}

cl_int our_clGetProgramInfo(cl_program handle, cl_uint query, size_t size, void *value,
                            size_t *size_needed) {
    struct destination to = {size, value, size_needed};
    struct origin origin = origin_in(handle);
    struct result *result = origin.result;
    bool wants_binary = query == CL_PROGRAM_BINARY_SIZES || query == CL_PROGRAM_BINARIES;
    cl_program in_full = wants_binary ? program_in_full(origin.program, result) : NULL;
    cl_int status = CL_SUCCESS;
    if (query == CL_PROGRAM_REFERENCE_COUNT && origin.program)
        status = reference_count(origin.program, result, handle, to);
    else if (is_hit(result) && !in_full)
        status = program_info(result, query, to);
    else
        status = forward(in_full ? in_full : handle, query, to);
    drop_origin(origin);
    return status;
}

cl_int our_clGetProgramBuildInfo(cl_program handle, cl_device_id device, cl_uint query, size_t size,
                                 void *value, size_t *size_needed) {
    struct origin origin = origin_in(handle);
    const struct result *result = origin.result;
    cl_program built = code_of(result, handle);
    struct answer answer;
    bool is_stored = false;
    if (result && result->is_rebuilt) {
        built = result->twin;
    } else if (result && has_device(built, device)) {
        struct question question = {clGetProgramBuildInfo_at, device_index(result, device), 0,
                                    query};
        is_stored = find_answer(section_of(result->answers, ""), question, &answer);
    } else {
        built = handle;
    }
    cl_int status =
        is_stored ? give_answer((struct destination){size, value, size_needed}, answer)
                  : NEXT(clGetProgramBuildInfo, built, device, query, size, value, size_needed);
    drop_origin(origin);
    return status;
}
