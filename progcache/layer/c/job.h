// One call of clBuildProgram, clCompileProgram or clLinkProgram.
#pragma once

#include "records.h"

// Why the layer itself knows that a build cannot be cached.
enum obstacle { NO_OBSTACLE, BUILT_BEFORE, UNKNOWN_HEADER };

struct job {
    // As the program gave them.
    enum step step;
    cl_program handle; // of a link: what came of it
    cl_context context;
    cl_uint chosen_count;
    const cl_device_id *chosen;
    const char *options;
    cl_uint part_count;
    const cl_program *parts; // embedded headers, or a link's inputs
    const char **part_names;
    notify_call notify;
    void *user_data;

    struct buffer devices; // the chosen, or all of the context's
    struct buffer headers; // the name and the text of each
    size_t context_device_count;
    enum obstacle obstacle;

    struct buffer compiled_inputs; // programs made from source for a link, by their numbers
    struct buffer replaced_inputs; // for each input of the link: one of those, or NULL

    bool was_compiled;
    cl_int status;
    cl_program loaded; // the latest made from binaries
};

// Finds the devices. False if the arguments are such that only the driver can judge them.
bool find_devices(struct job *job);
cl_uint device_count(const struct job *job);
cl_device_id device_at(const struct job *job, uint32_t place); // NULL past the end

// Makes the call, from source. Sets the status, and a link's handle.
void call_driver(struct job *job, const char *options, notify_call notify);

// request.c: the first message. `program` is NULL for a link.
void put_request(struct buffer *message, struct job *job, const struct program *program);
void put_directory(struct buffer *message);

// spared.c: doing the work that a hit had spared, where what follows depends on it.
void catch_up(const struct result *hit, cl_context context);
bool compile_input(struct job *job, struct reader *order, struct buffer *reply);
cl_program compiled_input(const struct job *job, uint32_t number); // NULL past the end
void build_linked_hit(struct job *job, struct result *hit);
cl_program holder_of_kernels(struct result *result, cl_program handle); // as `code_of`

// conversation.c: does as the helper says. NULL if that came to nothing, compiled or not.
struct result *converse(struct job *job, const struct program *program);

// entry.c: whether this thread's builds have come through the cache already, by another door.
bool is_standing_aside(void);
