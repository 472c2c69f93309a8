// Stored answers to queries. A hit replays what the source build answered wherever a program loaded
// from a binary would answer differently. The helper decides which queries those are.
#pragma once

#include "buffer.h"
#include "opencl.h"

struct question {
    uint32_t call;   // the query function's position in the dispatch table
    uint32_t device; // the device's index among the build's devices
    uint32_t index;  // which argument of a kernel
    uint32_t query;
};

struct answer {
    cl_int status;
    struct reader value;
};

// Where a caller wants the answer to a query.
struct destination {
    size_t size;
    void *value;
    size_t *size_needed;
};

struct question take_question(struct reader *reader);

// `answers` holds a section with no name for the program, then one for each kernel. A section
// has rows, as `Row` in values/answers.py describes them.
bool answers_are_whole(struct reader answers);
struct reader section_of(struct reader answers, const char *kernel);
const char *first_kernel(struct reader answers); // empty if there is none
bool find_answer(struct reader section, struct question question, struct answer *found);

cl_int give(struct destination to, const void *value, size_t size);
cl_int give_answer(struct destination to, struct answer answer);
