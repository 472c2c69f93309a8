// The layer's records of OpenCL programs and kernels, by handle. Drivers reuse a released handle at
// once, so a record counts the user's references and is unlisted before the last one is released.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "buffer.h"
#include "tables.h"

enum step { STEP_BUILD, STEP_COMPILE, STEP_LINK };
enum kind { KIND_TEXT, KIND_IL, KIND_OBJECTS, KIND_BINARY, KIND_BUILT_IN };

// The outcome of a build that went through the helper. The program's next build replaces it.
struct result {
    atomic_uint holds;
    cl_program handle; // on a hit: the user's handle, retained because kernels can return it
    cl_program loaded; // on a hit: the program made from the binary. For a link, same as `handle`
    enum step step;
    bool keeps_equal_build;     // the driver ignores a second build with the same options
    bool compiles_with_kernels; // though it refuses a build then
    bool keeps_errors;          // a build that fails may spoil the handle's later builds
    bool leaves_no_trace;       // the handle's next build will be like a new handle's
    bool is_caught_up;          // the handle has had the source build that this hit spared
    _Atomic(cl_program) twin;   // of a compile or link that hit; see calls/twins.h
    atomic_bool is_rebuilt;     // the user has built this link, so the twin answers for it
    char *options;
    struct buffer devices, headers;
    struct buffer message; // the helper's DONE message; the next three fields point into it
    struct reader answers;
    struct reader receipt; // goes back to the helper for a link
    struct reader ticket;  // goes back to the helper for a later talk about this build

    cl_context context;
    size_t context_device_count;
    bool is_late;          // its binary is taken later; see calls/late.h
    bool is_at_exit;       // its binary is being taken as the process exits
    atomic_bool is_quick;  // PoCL would hand out a quick binary
    bool has_given_binary; // the program's `building` lock guards this field and the next
    cl_program in_full;    // built from source, to hand out the full binary
};

struct program {
    cl_program handle; // must come first: the tables compare records by it
    cl_context context;
    enum kind kind;
    struct buffer code;

    pthread_mutex_t building; // held for a whole build; guards the next two fields
    struct buffer constants;
    bool was_built;
    atomic_bool was_linked; // it was an input of a link, which the driver may not have seen

    // Only records.c changes these fields. The last two may be read only under its lock.
    atomic_uint holds, references, kernels;
    bool is_listed;
    struct result *result;
};

// A function that returns a record holds it, and the caller must drop it. NULL means no record.
struct program *add_program(cl_program handle, cl_context context, enum kind kind);
struct program *find_program(cl_program handle);
struct program *count_program(cl_program handle, int change);
void drop_program(struct program *program);

struct result *result_of(struct program *program);
void set_result(struct program *program, struct result *result); // takes over the caller's hold
void drop_result(struct result *result);
bool is_hit(const struct result *result);
cl_program code_of(const struct result *result, cl_program handle); // the program with the code
void replace_hits(void **words, size_t count); // swaps each hit's handle for its loaded program
uint32_t device_index(const struct result *result, cl_device_id device);

// The program and the build that a kernel came from. The build is kept too, because some drivers
// let a program be built again while it has kernels.
struct origin {
    struct program *program;
    struct result *result;
    struct reader answers; // this kernel's section of the result's answers
};

struct origin origin_in(cl_program handle); // the program's record and its latest result
bool add_kernel(cl_kernel handle, struct origin origin);
struct origin find_kernel(cl_kernel handle);
struct origin count_kernel(cl_kernel handle, int change);
void drop_origin(struct origin origin);

// A launch has a reference to its kernel, and a kernel has one to its program. So PoCL shows a
// launch that has not ended as a reference that the records do not explain.
struct use {
    cl_program code;
    unsigned references; // that the user and the user's kernels have to this program
    bool has_launches;   // of any kernel that the user holds on this driver
};

struct use use_of(cl_program code);
