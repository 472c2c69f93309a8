// What the layer knows of the program's handles. Drivers reuse a released handle at once, so a
// record counts the program's references, and leaves its table before the last one goes.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "message.h"
#include "opencl.h"

enum step { STEP_BUILD, STEP_COMPILE, STEP_LINK };
enum kind { KIND_TEXT, KIND_IL, KIND_OBJECTS };

// What came of a build that the helper saw. Another build replaces it.
struct result {
    atomic_uint holds;
    cl_program handle; // on a hit we hold a reference, for the kernels' sake
    cl_program loaded; // on a hit: made from the binary. For a link it is the handle itself
    enum step step;
    bool keeps_equal_build; // the driver does nothing when it is built again with these options
    // Of a link that was a hit and has been built since: a program that stands for its state.
    _Atomic(cl_program) rebuilt;
    atomic_bool is_broken;        // by that build
    _Atomic(cl_program) stand_in; // of an object or library that was a hit, for calls on kernels
    char *options;
    struct buffer devices, headers;
    struct buffer message;          // the helper's last, into which these two point:
    struct reader receipt, answers; // the receipt goes back to the helper for a link
};

struct program {
    cl_program handle; // first: the tables compare it
    cl_context context;
    enum kind kind;
    struct buffer code;

    pthread_mutex_t building; // held for a whole build, and guards these two:
    struct buffer constants;
    bool was_built;

    // Only for records.c, under its lock.
    unsigned holds, references, kernels;
    bool is_listed;
    struct result *result;
};

void prepare_records(void);

// Each function that returns a record holds it for the caller, who drops it. NULL: not ours.
struct program *add_program(cl_program handle, cl_context context, enum kind kind);
struct program *find_program(cl_program handle);
struct program *count_program(cl_program handle, int change);
void drop_program(struct program *program);
unsigned references_of(struct program *program);
bool has_kernels(struct program *program);

struct result *result_of(struct program *program);
struct result *find_result(cl_program handle);
void set_result(struct program *program, struct result *result); // takes over the caller's hold
void drop_result(struct result *result);
bool is_hit(const struct result *result);
cl_program code_of(const struct result *result, cl_program handle); // the program that is built
void replace_hits(void **words, size_t count); // each handle of a hit, by its loaded program
uint32_t place_of(const struct result *result, cl_device_id device);

// Where a kernel came from. Some drivers let its program be built again meanwhile.
struct origin {
    struct program *program;
    struct result *result;
    struct reader answers; // its section of the result's
};

struct origin origin_in(cl_program handle); // of a kernel that is made now
bool add_kernel(cl_kernel handle, struct origin origin);
struct origin find_kernel(cl_kernel handle);
struct origin count_kernel(cl_kernel handle, int change);
void drop_origin(struct origin origin);
