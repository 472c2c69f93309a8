// One build's conversation: the helper runs the cache and gives orders, and the layer calls the
// driver.
#pragma once

#include "job.h"

// Returns NULL if the conversation failed. The source may have been compiled even so;
// `was_compiled` tells.
struct result *converse(struct job *job, const struct program *program);
// Tells the helper of a build that it need only count. Returns whether the helper has answered.
bool tell_helper(struct job *job, const struct program *program);
// Talks again about an earlier build. Returns the program that the helper asks to keep, or NULL.
cl_program resume(const struct result *result, cl_program code, enum purpose purpose);
