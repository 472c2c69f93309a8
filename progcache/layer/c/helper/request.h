// Writes the BEGIN message, which describes a build to the helper. call.py reads it.
#pragma once

#include "job.h"

// `program` is NULL for a link.
void put_request(struct buffer *message, struct job *job, const struct program *program,
                 bool is_of_a_fork);
void put_directory(struct buffer *message);
