/* The kernel's side of clq_pass_image. Pairs are (vertical, horizontal). */
#pragma once
#include "common/types.h"

typedef struct {
    int2 size, outputs, taps, before, stride, dilation;
} geometry;

#define IMAGE int4 image_sizes, int4 image_filter, int4 image_steps
#define THIS_IMAGE \
    {image_sizes.lo,  image_sizes.hi, image_filter.lo, \
     image_filter.hi, image_steps.lo, image_steps.hi}

/* The part of x that one pixel of the result reads. */
typedef struct {
    int image;
    int2 corner;
} receptive_field;

INLINE receptive_field receptive_field_of(const geometry *shape, int pixel) {
    const int row = pixel / shape->outputs.y, image = row / shape->outputs.x;
    const int2 place = (int2)(row - image * shape->outputs.x, pixel - row * shape->outputs.y);
    const receptive_field found = {image, place * shape->stride - shape->before};
    return found;
}

INLINE receptive_field field_after(const geometry *shape, receptive_field own) {
    const int2 last = (shape->outputs - 1) * shape->stride - shape->before;
    if (own.corner.y != last.y) {
        own.corner.y += shape->stride.y;
    } else if (own.corner.x != last.x) {
        own.corner = (int2)(own.corner.x + shape->stride.x, -shape->before.y);
    } else {
        own.image++;
        own.corner = -shape->before;
    }
    return own;
}

INLINE bool is_within(int2 place, int2 size) {
    return (uint)place.x < (uint)size.x && (uint)place.y < (uint)size.y;
}

/* A bit for each of the places from `start` on that lies within an axis. */
#define MOST_REACH 15
INLINE int bits_within(int start, int size) {
    return (1 << clamp(size - start, 0, MOST_REACH)) - (1 << clamp(-start, 0, MOST_REACH));
}

INLINE long pixel_index(int image, int2 place, int2 size) {
    return ((long)image * size.x + place.x) * size.y + place.y;
}
