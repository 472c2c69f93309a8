// Finds the libraries whose code has led to the current call.
#pragma once

#include "message.h"

// Writes a path for each frame of the stack, the innermost first. The executable's is empty.
void put_callers(struct buffer *message);
