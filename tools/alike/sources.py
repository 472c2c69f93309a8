"""The kernels, the SPIR-V and the options that sequences use.

A kernel's first argument gets its results. A second is local memory, and a third is a number.
"""

import struct

_DEFAULT = "#ifndef V\n#define V 9\n#endif\n"


def _writing(value, name="k", attribute=""):
    return (
        f"__kernel {attribute} void {name}(__global int *out) "
        f"{{ int i = get_global_id(0); out[i] = {value}; }}\n"
    )


_TILED = """
__kernel void tiled(__global volatile int *restrict out, __local int *scratch, const int n) {
    __local int tile[64];
    int at = get_local_id(0), last = get_local_size(0) - 1;
    tile[at] = table[at % 4] * V;
    scratch[at] = at + n;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = tile[last - at] + scratch[last - at];
}
"""
_IS_NAN = "int is_nan(int i) { volatile float zero = 0; float q = zero / zero; return q != q; }\n"

# By name: the strings of a source. The driver joins them.
TEXTS = {
    "plain": [_DEFAULT, "#if V == 3\n", _writing(3, "more"), "#endif\n", _writing("V + 100 * i")],
    "rich": [
        "#warning look here\n" + _DEFAULT + "__constant int table[4] = {2, 3, 5, 7};\n",
        _writing("V + table[i % 4]", "k", "__attribute__((reqd_work_group_size(4, 1, 1)))"),
        _TILED,
    ],
    "including": ['#include "v.h"\n' + _DEFAULT + _writing("V + W + get_local_size(0)")],
    "floats": [_DEFAULT + _IS_NAN + _writing("is_nan(i) + 10 * (int)(V * sqrt(i + 0.5f))")],
    "printing": [_DEFAULT + _writing('i; if (!i) printf("%s %d\\n", "printed", V)')],
    "counting": [_DEFAULT + "__global int n = V;\n" + _writing("i ? i : ++n")],
    "calling": ["int f(int);\n" + _writing("f(i)")],
    "function": [_DEFAULT + "int f(int i) { return V - i; }\n"],
}
KERNELS = {"plain": ["k", "k", "k", "more"], "rich": ["k", "tiled", "tiled"]}
HEADER = "inc/v.h"

OPTIONS = [None, "", "-DV=1", "-DV=1", "-DV=2  -cl-kernel-arg-info", "-DV=3"]
RARE_OPTIONS = ["-cl-fast-relaxed-math", "-cl-opt-disable", "-cl-mad-enable"]
RARE_OPTIONS += ["-DV=1 -cl-std=CL3.0", "-Werror"]
BAD_OPTIONS = ["-DV=nonsense", "-DV=nonsense", "-no-such-option"]
NEEDED_OPTIONS = {"including": "-I inc", "counting": "-cl-std=CL2.0"}
LINK_OPTIONS = [None, "", "", "-cl-denorms-are-zero", "-cl-fast-relaxed-math"]
LIBRARY = "-create-library"

CONSTANT_ID = 7


def header(number):
    return f"#define W {number}\n"


def spirv():
    """A module whose kernel `k` writes its specialization constant, which is 1 by default."""
    whole, pointer, void, signature, constant, kernel, out, label = range(1, 9)
    instructions = [
        *((17, 4), (17, 6), (14, 2, 2)),  # addresses and kernels, with 64 bits
        (15, 6, kernel, ord("k")),
        (71, constant, 1, CONSTANT_ID),
        *((21, whole, 32, 0), (32, pointer, 5, whole), (19, void), (33, signature, void, pointer)),
        (50, whole, constant, 1),
        *((54, void, kernel, 0, signature), (55, pointer, out), (248, label)),
        *((62, out, constant), (253,), (56,)),  # the store, the return, and the end
    ]
    words = [0x07230203, 0x10000, 0, label + 1, 0]
    for opcode, *operands in instructions:
        words += [(len(operands) + 1) << 16 | opcode, *operands]
    return struct.pack(f"{len(words)}I", *words)
