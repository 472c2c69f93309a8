// One call of clBuildProgram, clCompileProgram or clLinkProgram.
#pragma once

#include "records.h"

// Reasons for a bypass that only the layer can see. call.py lists them in the same order.
enum obstacle {
    NO_OBSTACLE,
    BUILT_BEFORE,
    UNKNOWN_HEADER,
    UNKNOWN_PROGRAM,
    UNUSUAL_CALL,
    OWN_BINARY,
    NOTHING_TO_COMPILE
};

// Why the layer turns to the helper. call.py lists these in the same order.
enum purpose { TO_BUILD, TO_FINISH, FOR_A_FULL_BINARY, TO_COUNT, FOR_A_TWIN };

struct job {
    enum purpose purpose;
    struct reader ticket; // of the earlier build, unless the purpose is TO_BUILD

    // The arguments of the call.
    enum step step;
    cl_program handle; // for a link, the program that the link made
    cl_context context;
    cl_uint chosen_count;
    const cl_device_id *chosen;
    const char *options;
    cl_uint part_count;
    const cl_program *parts; // embedded headers, or a link's inputs
    const char **part_names;
    notify_call notify;
    void *user_data;

    struct buffer devices; // the chosen devices, or else all of the context's
    struct buffer headers; // the name and the text of each embedded header
    size_t context_device_count;
    const struct result *earlier_hit; // of this handle; the driver has not made that build yet

    struct buffer compiled_inputs; // a link's inputs that were compiled again from source
    struct buffer replaced_inputs; // for each input: the compiled input to use, or NULL

    enum obstacle obstacle;
    cl_int status;
    bool was_linked; // as in the handle's record
    bool must_not_compile, was_put_to_helper, was_compiled;
    bool fails_quietly;  // the call returned 0, so only its callback and status tell of the failure
    bool lacks_callback; // the driver returned an error, and did not call back
    cl_program loaded;   // the latest program made from binaries
};

// Fills in `devices`. Returns false if the arguments look invalid, and the driver must judge them.
bool find_devices(struct job *job);
size_t list_devices_of(cl_context context, struct buffer *devices); // returns how many
bool has_device(cl_program program, cl_device_id device);
cl_uint device_count(const struct job *job);
cl_device_id device_at(const struct job *job, uint32_t place); // NULL past the end

// Has the driver build, compile or link without the cache, and waits for the end. Sets `status`,
// and a link's `handle`. The user's callback is not run, but whether it is due is noted.
void call_driver(struct job *job, const char *options);
void call_driver_on(cl_program other, struct job *job); // `other` takes the place of the handle
void pass_to_driver(struct job *job);                   // makes the user's call just as it is

// request.c: writes the BEGIN message. `program` is NULL for a link.
void put_request(struct buffer *message, struct job *job, const struct program *program);
void put_directory(struct buffer *message);

// spared.c: does the work that a hit skipped, when a later call depends on that work.
struct job job_for(enum step step, cl_context context, const struct buffer *devices);
void catch_up(struct job *job); // makes the builds and links of this handle that hits skipped
bool compile_input(struct job *job, struct reader *order, struct buffer *reply);
cl_program compiled_input(const struct job *job, uint32_t number); // NULL past the end
void release_compiled_inputs(struct job *job);
void call_on_linked_hit(struct job *job, struct result *hit);
cl_program holder_of_code(struct result *result, cl_program handle); // has the kernels and binary

// conversation.c: carries out the helper's orders for one build. Returns NULL if the conversation
// failed. The source may have been compiled even so; `was_compiled` tells.
struct result *converse(struct job *job, const struct program *program);
// Has the helper count a build that was never put to it, as a bypass.
void count_bypass(const struct job *job, const struct program *program);
// Talks again about an earlier build. Returns the program that the helper asks to keep, or NULL.
cl_program resume(const struct result *result, cl_program code, enum purpose purpose);

// entry.c: true while this thread makes a build that the hook or `Cache` is already caching.
bool is_standing_aside(void);
