// Does the work that a hit skipped, when a later call depends on that work.
#pragma once

#include "job.h"

// Makes a job for the devices of another job or result. It borrows their list: do not free it.
struct job job_for(enum step step, cl_context context, const struct buffer *devices);
void catch_up(struct job *job); // makes the builds and links of this handle that hits skipped
void before_new_constant(struct result *before); // call it under the program's `building` lock
void call_driver_on(cl_program other, struct job *job); // `other` takes the place of the handle
bool compile_input(struct job *link, struct reader *order, struct buffer *reply);
void release_programs(struct buffer *programs); // and discards the list
