// PoCL's programs, whose binaries are taken late: once they are released, or at exit.
// core/late.py says why, and does the work.
#pragma once

#include "records.h"

// Takes a reference to the program that has the result's code.
void hold_late(struct result *result, cl_program code);
unsigned late_references(cl_program code); // those that `hold_late` has taken
void finish_released(void);
void finish_released_in(cl_context context);  // before the user releases that context
void finish_now(const struct result *result); // before its program is built again

// The program to ask for binaries, if this one would hand out a quick binary. Otherwise NULL.
cl_program program_in_full(struct program *program, struct result *result);
