// The program calls an extension function past every table, so one that is given a hit's handle
// would see an unbuilt program. The layer hands out a wrapper instead, which swaps in the loaded
// program. The wrapper does not need to know the function's signature.
#pragma once

#include "opencl.h"

void *in_place_of(const char *name, void *function); // what the program gets for that function

// C has no closures, so each wrapper is compiled for one slot, which holds the function behind it.
// Puts the function into a free slot, unless it has one. Returns the slot, or -1 if all are taken.
int slot_of(table_entry function, _Atomic table_entry *slots, int count);
// clang-format off
#define SIXTEEN(X, high) \
    X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7) \
    X(high##8) X(high##9) X(high##A) X(high##B) X(high##C) X(high##D) X(high##E) X(high##F)
// clang-format on
