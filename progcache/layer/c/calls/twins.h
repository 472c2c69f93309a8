// Drivers treat a loaded object, library or link in other ways than one from source: PoCL aborts if
// a loaded link is built. So such calls go to a twin of the hit, which is built from source when
// it is first needed. There is none if a header has changed since the hit.
#pragma once

#include "job.h"

cl_program holder_of_code(struct result *result, cl_program handle); // has the kernels and binary
void call_on_linked_hit(struct job *job, struct result *hit);
