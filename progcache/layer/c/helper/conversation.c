#include "helper/conversation.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "answers.h"
#include "helper/backlog.h"
#include "helper/helper.h"
#include "helper/report.h"
#include "helper/request.h"
#include "patching.h"
#include "pocl/quick.h"
#include "spared.h"

static bool compile(struct job *job, struct reader *order, struct buffer *reply) {
    const char *options = take_text(order);
    const char *own = job->options ? job->options : "";
    while (has_more(order) && job->step == STEP_LINK) {
        uint32_t index = take_number(order);
        cl_program input = item_at(&job->compiled_inputs, take_number(order));
        bool has_room = job->replaced_inputs.size ||
                        extend(&job->replaced_inputs, job->part_count * sizeof(cl_program));
        order->failed |= !input || index >= job->part_count || !has_room;
        if (!order->failed)
            ((void **)job->replaced_inputs.data)[index] = input;
    }
    if (!is_finished(order) || job->was_compiled || strncmp(options, own, strlen(own)) != 0)
        return false;
    catch_up(job);
    call_driver(job, *options ? options : job->options);
    put_number(reply, (uint32_t)job->status);
    put_directory(reply);
    return true;
}

static void release_loaded(struct job *job) {
    if (job->loaded)
        NEXT(clReleaseProgram, job->loaded);
    job->loaded = NULL;
}

static bool load(struct job *job, struct reader *order, struct buffer *reply) {
    bool is_executable = take_number(order);
    const char *options = take_text(order);
    struct buffer sizes = {0}, binaries = {0};
    for (cl_uint index = 0; index < item_count(&job->devices); index++) {
        struct reader binary = take_bytes(order);
        append(&sizes, &binary.size, sizeof binary.size);
        add_item(&binaries, binary.data);
    }
    bool makes_sense = is_finished(order) && !sizes.failed && !binaries.failed;
    if (makes_sense) {
        cl_int status = CL_SUCCESS;
        release_loaded(job);
        job->loaded = NEXT(clCreateProgramWithBinary, job->context, item_count(&job->devices),
                           (cl_device_id *)job->devices.data, (size_t *)sizes.data,
                           (const unsigned char **)binaries.data, NULL, &status);
        if (!status && is_executable)
            status = NEXT(clBuildProgram, job->loaded, 0, NULL, *options ? options : job->options,
                          NULL, NULL);
        if (status)
            release_loaded(job);
        put_number(reply, (uint32_t)status);
    }
    discard(&sizes);
    discard(&binaries);
    return makes_sense;
}

struct subject {
    cl_program program;
    cl_kernel kernel;
    cl_device_id device;
};

static cl_int query(struct subject of, struct question asked, size_t size, void *value,
                    size_t *needed) {
    cl_platform_id platform = NULL;
    if (asked.call == clGetPlatformInfo_at && !NEXT(clGetDeviceInfo, of.device, CL_DEVICE_PLATFORM,
                                                    sizeof(cl_platform_id), &platform, NULL))
        return NEXT(clGetPlatformInfo, platform, asked.query, size, value, needed);
    if (asked.call == clGetDeviceInfo_at)
        return NEXT(clGetDeviceInfo, of.device, asked.query, size, value, needed);
    // CL_PROGRAM_BINARIES is refused: the driver would take `value` for pointers and write to them.
    if (asked.call == clGetProgramInfo_at && of.program && asked.query != CL_PROGRAM_BINARIES)
        return NEXT(clGetProgramInfo, of.program, asked.query, size, value, needed);
    if (asked.call == clGetProgramBuildInfo_at && of.program)
        return NEXT(clGetProgramBuildInfo, of.program, of.device, asked.query, size, value, needed);
    if (asked.call == clGetKernelInfo_at && of.kernel)
        return NEXT(clGetKernelInfo, of.kernel, asked.query, size, value, needed);
    if (asked.call == clGetKernelWorkGroupInfo_at && of.kernel)
        return NEXT(clGetKernelWorkGroupInfo, of.kernel, of.device, asked.query, size, value,
                    needed);
    if (asked.call == clGetKernelArgInfo_at && of.kernel)
        return NEXT(clGetKernelArgInfo, of.kernel, asked.index, asked.query, size, value, needed);
    return CL_INVALID_VALUE;
}

static void put_answer(struct buffer *reply, struct subject of, struct question asked) {
    struct buffer value = {0};
    size_t size = 0;
    cl_int status = query(of, asked, 0, NULL, &size);
    if (!status && size && extend(&value, size))
        status = query(of, asked, size, value.data, NULL);
    put_number(reply, (uint32_t)status);
    put_buffer(reply, &value);
    discard(&value);
}

// Reads a program's number, as compiler.py gives them.
static cl_program take_program(const struct job *job, struct reader *order) {
    int32_t number = (int32_t)take_number(order);
    if (number < 0)
        return item_at(&job->compiled_inputs, ~(uint32_t)number);
    return number ? job->loaded : job->handle;
}

static bool ask(const struct job *job, struct reader *order, struct buffer *reply) {
    struct subject of = {.program = take_program(job, order)};
    const char *kernel = take_text(order);
    cl_int status = CL_SUCCESS;
    if (*kernel && of.program)
        of.kernel = NEXT(clCreateKernel, of.program, kernel, &status);
    put_number(reply, (uint32_t)status);
    while (has_more(order)) {
        struct question asked = take_question(order);
        of.device = item_at(&job->devices, asked.device);
        order->failed |= !of.device;
        if (!order->failed)
            put_answer(reply, of, asked);
    }
    if (of.kernel)
        NEXT(clReleaseKernel, of.kernel);
    return is_finished(order);
}

static bool export_binary(const struct job *job, struct reader *order, struct buffer *reply) {
    cl_program program = take_program(job, order);
    bool is_quick = take_number(order);
    if (!is_finished(order) || !program || !job->was_compiled || job->status ||
        job->context_device_count != 1)
        return false;
    if (is_quick && !begin_quick_export(item_at(&job->devices, 0)))
        return true;
    size_t size = 0;
    if (NEXT(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL))
        size = 0;
    void *binary = size ? extend(reply, size) : NULL;
    if (binary &&
        NEXT(clGetProgramInfo, program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL))
        discard(reply);
    if (is_quick)
        end_quick_export();
    return true;
}

// No page is touched, so this only asks the process's limits.
static bool tell_of_room(struct reader *order, struct buffer *reply) {
    size_t size = take_number(order);
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    put_number(reply, room != MAP_FAILED && !munmap(room, size));
    return is_finished(order);
}

// Asks the offer's questions. If the answers are those that the helper has foreseen, and the offer
// has an ending, that is the helper's last word and `rest` is set to it.
static bool weigh(const struct job *job, struct reader offer, struct buffer *reply,
                  struct reader *rest) {
    struct reader questions = take_bytes(&offer), foreseen = take_bytes(&offer);
    if (!ask(job, &questions, reply) || offer.failed)
        return false;
    if (job->loaded && is_equal(foreseen, reply))
        *rest = offer;
    return true;
}

// Writes the helper's log to one of the program's streams.
static bool print(struct reader *order) {
    int stream = take_number(order) == STDOUT_FILENO ? STDOUT_FILENO : STDERR_FILENO;
    bool only_to_terminal = take_number(order);
    struct reader lines = take_bytes(order);
    if (is_finished(order) && (!only_to_terminal || isatty(stream)))
        print_to(stream, lines);
    return is_finished(order);
}

// Returns false, and does no harm, if the message is not a valid order.
static bool obey(struct job *job, uint32_t kind, struct reader order, struct buffer *reply,
                 struct reader *ending) {
    discard(reply);
    switch (kind) {
    case COMPILE:
        return compile(job, &order, reply);
    case LOAD:
        return load(job, &order, reply);
    case ASK:
        return ask(job, &order, reply);
    case EXPORT:
        return export_binary(job, &order, reply);
    case COMPILE_INPUT:
        return compile_input(job, &order, reply);
    case HAS_ROOM:
        return tell_of_room(&order, reply);
    case PRINT:
        return print(&order);
    case MEMORY_MAP:
        append_file(reply, "/proc/self/maps");
        return true;
    case FIND_SLOT:
        put_number(reply, has_quick_export(item_at(&job->devices, 0)));
        return true;
    case OFFER:
        return weigh(job, order, reply, ending);
    default:
        return false;
    }
}

// Makes the result from the helper's DONE message, which it takes over.
static struct result *conclude(struct job *job, struct buffer *message) {
    struct result *result = malloc(sizeof *result);
    if (!result)
        return NULL;
    *result = (struct result){.holds = 1,
                              .step = job->step,
                              .options = job->options ? strdup(job->options) : NULL,
                              .headers = job->headers,
                              .message = *message,
                              .context = job->context,
                              .context_device_count = job->context_device_count};
    *message = job->headers = (struct buffer){0};
    append(&result->devices, job->devices.data, job->devices.size);

    struct reader done = reader_of(&result->message);
    bool was_hit = take_number(&done);
    result->keeps_equal_build = take_number(&done);
    result->compiles_with_kernels = take_number(&done);
    result->keeps_errors = take_number(&done);
    // What an earlier build has left in the handle may outlast this one.
    result->leaves_no_trace = take_number(&done) && job->obstacle == NO_OBSTACLE;
    result->is_late = take_number(&done);
    result->is_quick = take_number(&done) != 0;
    result->receipt = take_bytes(&done);
    result->ticket = take_bytes(&done);
    result->answers = done;
    bool has_one_program = was_hit ? job->loaded && !job->was_compiled : job->was_compiled;
    bool lacks_memory = result->devices.failed || (job->options && !result->options);
    if (!answers_are_whole(done) || !has_one_program || lacks_memory) {
        drop_result(result);
        return NULL;
    }
    if (was_hit) {
        if (job->step == STEP_LINK)
            job->handle = job->loaded;
        NEXT(clRetainProgram, job->handle);
        result->handle = job->handle;
        result->loaded = job->loaded;
        job->loaded = NULL;
    }
    return result;
}

// Returns whether the helper has ended the conversation. The body of DONE is then in `received`.
static bool talk(struct job *job, const struct program *program, struct buffer *received) {
    struct channel channel;
    if (!open_channel(&channel))
        return false;
    struct buffer sent = {0};
    struct reader ending = {0};
    if (job->purpose == TO_NOTE && channel.is_of_a_fork) // the backlog is the parent's
        job->purpose = TO_COUNT;
    put_request(&sent, job, program, channel.is_of_a_fork);
    bool is_sent = send_message(&channel, BEGIN, &sent);
    uint32_t kind = 0;
    while (is_sent && job->purpose != TO_NOTE && !ending.size) {
        kind = receive_message(&channel, received);
        is_sent = obey(job, kind, reader_of(received), &sent, &ending) &&
                  send_message(&channel, REPLY, &sent);
    }
    if (is_sent) // the helper has not had its last word
        add_to_backlog();
    close_channel(&channel);
    discard(&sent);
    if (ending.size) {
        memmove(received->data, ending.data, ending.size);
        received->size = ending.size;
    }
    return kind == DONE || ending.size;
}

bool tell_helper(struct job *job, const struct program *program) {
    struct buffer received = {0};
    bool has_answered = talk(job, program, &received);
    discard(&received);
    return has_answered;
}

struct result *converse(struct job *job, const struct program *program) {
    struct buffer received = {0};
    struct result *result = talk(job, program, &received) ? conclude(job, &received) : NULL;
    if (!result)
        report_no_answer();
    release_loaded(job);
    discard(&received);
    return result;
}

cl_program resume(const struct result *result, cl_program code, enum purpose purpose) {
    struct job job = job_for(result->step, result->context, &result->devices);
    job.context_device_count = result->context_device_count;
    job.purpose = purpose;
    job.ticket = result->ticket;
    job.handle = code;
    // A link of hits does not start clang. If that started later, it is torn down before our exit.
    job.must_not_compile = result->is_at_exit && result->step == STEP_LINK;
    job.was_compiled = true;
    struct buffer received = {0};
    cl_program kept = NULL;
    if (talk(&job, NULL, &received) && purpose != TO_FINISH) {
        struct reader order = reader_of(&received);
        kept = item_at(&job.compiled_inputs, ~take_number(&order));
    }
    if (kept)
        NEXT(clRetainProgram, kept);
    release_loaded(&job);
    release_programs(&job.compiled_inputs);
    discard(&received);
    return kept;
}
