// Extension functions. The program calls them by address, past every layer, so one that is given a
// hit's handle would see an unbuilt program. The layer hands out a wrapper instead, which swaps in
// the loaded program. The wrapper does not need to know the function's signature.
#include <string.h>

#include "loaders.h"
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
static void *_Atomic functions[SLOTS]; // the driver's function behind each wrapper

__attribute__((noinline)) static void *pass_on(WORDS(A_WORD), REALS(A_REAL), int slot) {
    void *words[] = {WORDS(WORD)}, *address = functions[slot];
    any_call *function = NULL;
    memcpy(&function, &address, sizeof function);
    replace_hits(words, sizeof words / sizeof *words);
    return function(WORDS(FROM_LIST), REALS(REAL));
}

// clang-format off
#define SIXTEEN(X, high) \
    X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7) \
    X(high##8) X(high##9) X(high##A) X(high##B) X(high##C) X(high##D) X(high##E) X(high##F)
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

static void *as_address(table_entry function) {
    void *address = NULL;
    memcpy(&address, &function, sizeof address);
    return address;
}

// Some drivers hand out core functions too. We return the layer's own, or it would miss calls such
// as the one that sets a specialization constant.
static table_entry core_function(const char *name) {
#define IF_OURS(position, call, ...) \
    if (!strcmp(name, #call)) \
        return (table_entry)our_##call;
    CALLS_REPLACED(IF_OURS)
    return NULL;
}

static void *in_place_of(const char *name, void *function) {
    if (!function)
        return NULL;
    if (core_function(name))
        return as_address(core_function(name));
    for (int slot = 0; slot < SLOTS; slot++) {
        void *held = NULL;
        if (atomic_compare_exchange_strong(&functions[slot], &held, function) || held == function)
            return as_address(stand_ins[slot]);
    }
    return function;
}

void *our_clGetExtensionFunctionAddress(const char *name) {
    return in_place_of(name, find_extension(name));
}

void *our_clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name) {
    return in_place_of(name, NEXT(clGetExtensionFunctionAddressForPlatform)(platform, name));
}
