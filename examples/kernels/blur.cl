#include "pixel.h"

#ifndef RADIUS
#define RADIUS 2
#endif

__kernel void blur(__global const uchar *in, __global uchar *out) {
    int sum = 0, count = (2 * RADIUS + 1) * (2 * RADIUS + 1);
    for (int dy = -RADIUS; dy <= RADIUS; dy++)
        for (int dx = -RADIUS; dx <= RADIUS; dx++)
            sum += (int)pixel(in, dx, dy);
    out[HERE] = sum / count;
}
