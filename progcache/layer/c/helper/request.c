#include "helper/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "helper/permit.h"
#include "steering.h"

static void note_header(struct job *job, cl_uint index) {
    struct program *header = find_program(job->parts[index]);
    const char *name = job->part_names[index];
    if (name && header && header->kind == KIND_TEXT && header->context == job->context) {
        put_bytes(&job->headers, name, strlen(name) + 1);
        put_buffer(&job->headers, &header->code);
    } else {
        job->obstacle = UNKNOWN_HEADER;
    }
    drop_program(header);
}

static void put_input(struct buffer *message, const struct job *job, cl_uint index) {
    struct origin input = origin_in(job->parts[index]);
    bool is_known =
        input.result && !input.result->is_rebuilt && input.program->context == job->context;
    struct reader receipt = is_known ? input.result->receipt : (struct reader){0};
    put_bytes(message, receipt.data, receipt.size);
    drop_origin(input);
}

void put_directory(struct buffer *message) {
    char *directory = getcwd(NULL, 0);
    put_text(message, directory);
    free(directory);
}

// Writes the user id and the identities of the working directory, the root and the mounts. From
// these the helper can tell whether a path names the same file for it as for the driver.
static void put_view(struct buffer *message) {
    static const char *const paths[] = {".", "/", "/proc/self/ns/mnt"};
    uint64_t numbers[7] = {(uint64_t)syscall(SYS_geteuid)}; // under fakeroot, geteuid() lies
    for (int index = 0; index < 3; index++) {
        struct stat found;
        if (!stat(paths[index], &found)) {
            numbers[1 + 2 * index] = found.st_dev;
            numbers[2 + 2 * index] = found.st_ino;
        }
    }
    put_bytes(message, numbers, sizeof numbers);
}

// A driver may give a sub-device's handle to another later. A root device keeps its own for good.
static bool is_a_root(cl_device_id device) {
    cl_device_id parent = NULL;
    return !NEXT(clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE, sizeof(cl_device_id), &parent,
                 NULL) &&
           !parent;
}

void put_request(struct buffer *message, struct job *job, const struct program *program,
                 bool is_of_a_fork) {
    const struct buffer nothing = {0};
    put_number(message, job->purpose);
    put_number(message, is_of_a_fork);
    put_bytes(message, job->ticket.data, job->ticket.size);
    put_buffer(message, &job->callers);
    put_permit_names(message, &job->callers);
    put_directory(message);
    put_view(message);
    put_environments(message);

    put_number(message, job->context_device_count);
    put_number(message, item_count(&job->devices));
    for (cl_uint index = 0; index < item_count(&job->devices); index++) {
        cl_device_id device = item_at(&job->devices, index);
        const void *driver = driver_function(device);
        put_bytes(message, &device, sizeof(cl_device_id));
        put_bytes(message, &driver, sizeof driver);
        put_number(message, !is_of_a_fork && is_a_root(device)); // whether its handle is unique
    }

    put_number(message, job->step);
    put_number(message, program ? program->kind : KIND_OBJECTS);
    put_number(message, job->options != NULL);
    put_text(message, job->options);
    put_buffer(message, program ? &program->code : &nothing);
    put_buffer(message, program ? &program->constants : &nothing);
    for (cl_uint index = 0; job->step == STEP_COMPILE && index < job->part_count; index++)
        note_header(job, index);
    put_buffer(message, &job->headers);
    put_number(message, job->obstacle);
    for (cl_uint index = 0; job->step == STEP_LINK && index < job->part_count; index++)
        put_input(message, job, index);
}
