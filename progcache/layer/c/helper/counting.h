// Counts the builds that are never put to the cache, such as those from a program's own binary.
#pragma once

#include "job.h"

// Counts the build as a bypass, by the program's permit or else through the helper.
void count_bypass(const struct job *job, const struct program *program);
