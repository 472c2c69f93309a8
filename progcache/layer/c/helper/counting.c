#include "helper/counting.h"

#include <stdlib.h>

#include "helper/backlog.h"
#include "helper/conversation.h"
#include "helper/helper.h"
#include "helper/permit.h"
#include "helper/report.h"

// Only the layer can print the helper's log, and the helper's queue must stay short.
static bool must_wait(enum leave leave) {
    return leave == MUST_WAIT || secure_getenv("PROGCACHE_LOG") ||
           secure_getenv("PROGCACHE_LOG_FILE") || is_backlog_full();
}

void count_bypass(const struct job *job, const struct program *program) {
    struct job told = {.callers = job->callers,
                       .options = job->options,
                       .obstacle = job->obstacle,
                       .was_compiled = true};
    bool is_own_binary = job->obstacle == OWN_BINARY;
    bool has_compiled = !is_own_binary && job->obstacle != NOTHING_TO_COMPILE;
    if (!has_compiled && has_report())
        report_counted(is_own_binary ? "own-binary" : "pass-through", &told.callers);
    enum leave leave =
        has_compiled ? leave_for(&told.callers) : count_by_permit(&told.callers, is_own_binary);
    if (has_compiled || leave != MAY_COUNT) {
        bool is_awaited = has_compiled && has_report(); // the helper reports a compile
        told.purpose = is_awaited || must_wait(leave) ? TO_COUNT : TO_NOTE;
        if (!tell_helper(&told, program && program->kind <= KIND_IL ? program : NULL) && is_awaited)
            report_no_answer();
    }
}
