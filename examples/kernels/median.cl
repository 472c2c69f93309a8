#include "pixel.h"

__kernel void median(__global const uchar *in, __global uchar *out) {
    float window[9];
    for (int i = 0; i < 9; i++)
        window[i] = pixel(in, i % 3 - 1, i / 3 - 1);
    for (int i = 0; i < 5; i++)
        for (int j = i + 1; j < 9; j++) {
            float low = fmin(window[i], window[j]);
            window[j] = fmax(window[i], window[j]);
            window[i] = low;
        }
    out[HERE] = (uchar)window[4];
}
