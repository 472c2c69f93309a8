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
    OWN_SPIR,
    OWN_BINARY,
    NOTHING_TO_COMPILE
};

// Why the layer turns to the helper. call.py lists these in the same order. TO_NOTE is TO_COUNT
// without a wait for the answer.
enum purpose { TO_BUILD, TO_FINISH, FOR_A_FULL_BINARY, TO_COUNT, FOR_A_TWIN, TO_NOTE };

struct job {
    enum purpose purpose;
    struct reader ticket;  // of the earlier build, unless the purpose is TO_BUILD
    struct buffer callers; // see helper/callers.h; empty for a talk about an earlier build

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
bool has_device(cl_program program, cl_device_id device);
// The driver's function for this context: the extension's if it has that, or else the core one.
clCreateProgramWithIL_call *from_il_function(cl_context context);

// Has the driver build, compile or link without the cache, and waits for the end. Sets `status`,
// and a link's `handle`. The user's callback is not run, but whether it is due is noted.
// For a user's call, `catch_up` in spared.h must come before either function.
void call_driver(struct job *job, const char *options);
void pass_to_driver(struct job *job); // makes the user's call just as it is
