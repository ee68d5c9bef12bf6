/* Tensors whose type is an argument, so that one program serves them all. An element is held as a
 * long: an integer's value, or a float's bits. */
#pragma once
#include "common/types.h"

typedef struct {
    int size, kind; /* in bytes; NumPy's letter */
} element_type;

#define TYPED_INPUT(name) INPUT(uchar, name), int2 name##_type
#define TYPED_OUTPUT(name) OUTPUT(uchar, name), int2 name##_type
#define TYPE_OF(name) element_type_of(name##_type)

INLINE element_type element_type_of(int2 passed) {
    const element_type type = {passed.x, passed.y};
    return type;
}

INLINE int spare_bits(element_type type) { return 64 - 8 * type.size; }
INLINE long greatest_of(element_type type) {
    return (long)(ULONG_MAX >> (spare_bits(type) + (type.kind == 'i')));
}

/* The value that the type gives to a number's low bits. */
#define WRAPPED(values, type) \
    (((values) & greatest_of(type)) - ((type).kind == 'i' ? (values) & SIGN_OF(type) : 0))
#define SIGN_OF(type) ((long)((ulong)greatest_of(type) + 1))

INLINE long element_at(__global const uchar *first, long index, element_type type) {
    if (type.size == 8) return ((__global const long *)first)[index];
    const long bits = type.size == 1   ? first[index]
                      : type.size == 2 ? ((__global const ushort *)first)[index]
                                       : ((__global const uint *)first)[index];
    return WRAPPED(bits, type);
}

INLINE void set_element(__global uchar *first, long index, element_type type, long value) {
    if (type.size == 1) first[index] = (uchar)value;
    if (type.size == 2) ((__global ushort *)first)[index] = (ushort)value;
    if (type.size == 4) ((__global uint *)first)[index] = (uint)value;
    if (type.size == 8) ((__global long *)first)[index] = value;
}
