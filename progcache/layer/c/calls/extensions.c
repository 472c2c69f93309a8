#include "calls/extensions.h"

#include <string.h>

#include "calls/calls.h"
#include "records.h"

typedef void *word;

// A wrapper takes more integer or pointer arguments than any extension function. On the processors
// that Linux runs on, it does no harm to read and pass on more arguments than the caller gave.
#define WORDS(X) \
    X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7), X(8), X(9), X(10), X(11), X(12), X(13), X(14), \
        X(15), X(16), X(17), X(18), X(19)
// Floating-point arguments have their own registers, which `replace_hits` could overwrite.
#define REALS(X) X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7)
#define WORD(number) word##number
#define REAL(number) real##number
#define A_WORD(number) word WORD(number)
#define A_REAL(number) double REAL(number)
#define FROM_LIST(number) words[number]

typedef void *any_call(WORDS(A_WORD), REALS(A_REAL));

enum { SLOTS = 256 };
static _Atomic table_entry functions[SLOTS]; // the driver's function behind each wrapper

__attribute__((noinline)) static void *pass_on(WORDS(A_WORD), REALS(A_REAL), int slot) {
    void *words[] = {WORDS(WORD)};
    any_call *function = (any_call *)functions[slot];
    replace_hits(words, sizeof words / sizeof *words);
    return function(WORDS(FROM_LIST), REALS(REAL));
}

// clang-format off
#define EVERY_SLOT(X) \
    SIXTEEN(X, 0x0) SIXTEEN(X, 0x1) SIXTEEN(X, 0x2) SIXTEEN(X, 0x3) \
    SIXTEEN(X, 0x4) SIXTEEN(X, 0x5) SIXTEEN(X, 0x6) SIXTEEN(X, 0x7) \
    SIXTEEN(X, 0x8) SIXTEEN(X, 0x9) SIXTEEN(X, 0xA) SIXTEEN(X, 0xB) \
    SIXTEEN(X, 0xC) SIXTEEN(X, 0xD) SIXTEEN(X, 0xE) SIXTEEN(X, 0xF)
// clang-format on
#define DEFINE_STAND_IN(slot) \
    static void *stand_in_##slot(WORDS(A_WORD), REALS(A_REAL)) { \
        return pass_on(WORDS(WORD), REALS(REAL), slot); \
    }
#define STAND_IN(slot) (table_entry) stand_in_##slot,
EVERY_SLOT(DEFINE_STAND_IN)
static const table_entry stand_ins[SLOTS] = {EVERY_SLOT(STAND_IN)};

int slot_of(table_entry function, _Atomic table_entry *slots, int count) {
    for (int slot = 0; slot < count; slot++) {
        table_entry held = NULL;
        if (atomic_compare_exchange_strong(&slots[slot], &held, function) || held == function)
            return slot;
    }
    return -1;
}

// Some drivers hand out core functions too. We return the layer's own, or it would miss calls such
// as the one that sets a specialization constant.
static table_entry our_function(const char *name) {
#define IF_OURS(position, call, ...) \
    if (!strcmp(name, #call)) \
        return (table_entry)our_##call;
    CALLS_REPLACED(IF_OURS)
    return strcmp(name, FROM_IL_NAME) ? NULL : (table_entry)our_clCreateProgramWithILKHR;
}

void *in_place_of(const char *name, void *function) {
    if (!function)
        return NULL;
    if (our_function(name))
        return as_address(our_function(name));
    int slot = slot_of(as_function(function), functions, SLOTS);
    return slot < 0 ? function : as_address(stand_ins[slot]);
}

void *our_clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name) {
    return in_place_of(name, NEXT(clGetExtensionFunctionAddressForPlatform, platform, name));
}
