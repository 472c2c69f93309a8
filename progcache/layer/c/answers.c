#include "answers.h"

#include <string.h>

struct question take_question(struct reader *reader) {
    struct question question;
    question.call = take_number(reader);
    question.device = take_number(reader);
    question.index = take_number(reader);
    question.query = take_number(reader);
    return question;
}

static struct answer take_answer(struct reader *reader) {
    cl_int status = (cl_int)take_number(reader);
    return (struct answer){status, take_bytes(reader)};
}

// Returns whether the row is about this query. If so, `found` is its answer for this argument.
static bool take_row(struct reader *section, struct question asked, struct answer *found) {
    uint32_t call = take_number(section), device = take_number(section);
    uint32_t query = take_number(section), count = take_number(section);
    bool is_found = false;
    for (; count && !section->failed; count--) {
        uint32_t first_index = take_number(section);
        struct answer answer = take_answer(section);
        if (first_index <= asked.index) {
            *found = answer;
            is_found = true;
        }
    }
    return is_found && call == asked.call && device == asked.device && query == asked.query;
}

bool answers_are_whole(struct reader answers) {
    while (has_more(&answers)) {
        take_text(&answers);
        struct reader section = take_bytes(&answers);
        struct answer unused;
        while (has_more(&section))
            take_row(&section, (struct question){0}, &unused);
        answers.failed |= section.failed;
    }
    return is_finished(&answers);
}

struct reader section_of(struct reader answers, const char *kernel) {
    while (has_more(&answers)) {
        const char *name = take_text(&answers);
        struct reader section = take_bytes(&answers);
        if (!strcmp(name, kernel))
            return section;
    }
    return (struct reader){0};
}

const char *first_kernel(struct reader answers) {
    take_text(&answers); // the program's own section
    take_bytes(&answers);
    return take_text(&answers);
}

bool find_answer(struct reader section, struct question question, struct answer *found) {
    while (has_more(&section))
        if (take_row(&section, question, found))
            return true;
    return false;
}

cl_int give(struct destination to, const void *value, size_t size) {
    if (to.value && to.size < size)
        return CL_INVALID_VALUE;
    if (to.value && size)
        memcpy(to.value, value, size);
    if (to.size_needed)
        *to.size_needed = size;
    return CL_SUCCESS;
}

cl_int give_answer(struct destination to, struct answer answer) {
    return answer.status ? answer.status : give(to, answer.value.data, answer.value.size);
}
