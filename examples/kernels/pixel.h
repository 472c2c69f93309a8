// The pixel at an offset from this work item's, with the image's edges repeated.
inline float pixel(__global const uchar *image, int dx, int dy) {
    int width = get_global_size(0), height = get_global_size(1);
    int x = clamp((int)get_global_id(0) + dx, 0, width - 1);
    int y = clamp((int)get_global_id(1) + dy, 0, height - 1);
    return image[y * width + x];
}

#define HERE (get_global_id(1) * get_global_size(0) + get_global_id(0))
