#include "calls/twins.h"

#include "helper/conversation.h"
#include "spared.h"

static cl_program twin_of(struct result *hit) {
    cl_program none = NULL, made = hit->twin ? NULL : resume(hit, hit->loaded, FOR_A_TWIN);
    if (made && !atomic_compare_exchange_strong(&hit->twin, &none, made))
        NEXT(clReleaseProgram, made);
    return hit->twin;
}

cl_program holder_of_code(struct result *result, cl_program handle) {
    // Only what can be an input of a link has a receipt.
    bool is_object = is_hit(result) && result->receipt.size;
    return is_object && twin_of(result) ? result->twin : code_of(result, handle);
}

void call_on_linked_hit(struct job *job, struct result *hit) {
    if (!twin_of(hit)) { // building a link would have left its code as it is
        bool is_harmless = job->step == STEP_BUILD && !hit->receipt.size;
        job->status = is_harmless ? CL_SUCCESS : CL_INVALID_OPERATION;
        return;
    }
    call_driver_on(hit->twin, job);
    if (job->status != CL_INVALID_OPERATION)
        hit->is_rebuilt = true;
}
