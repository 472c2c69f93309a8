#include "pixel.h"

__kernel void edges(__global const uchar *in, __global uchar *out) {
    float across = 0, down = 0;
    for (int i = -1; i <= 1; i++) {
        float weight = i ? 1 : 2;
        across += weight * (pixel(in, 1, i) - pixel(in, -1, i));
        down += weight * (pixel(in, i, 1) - pixel(in, i, -1));
    }
    out[HERE] = convert_uchar_sat(fabs(across) + fabs(down));
}
