/* Formats: how floats are written as codes.
 *
 * An element is what one code is. A format is an element and the block of codes that share a scale.
 * The scales and zero points themselves are operands.
 *
 * On a device, a code lies in a field of a 32-bit word, and a decoder in kernels/common/formats.h
 * says what a field means. An element that fits another's field needs no kernels of its own: it is
 * held as that other one, with its codes and zero points moved alike into the other's range.
 *
 * Python reads this table through the binding, and has none of its own. */
#ifndef CLQ_BASE_FORMAT_H
#define CLQ_BASE_FORMAT_H

#include "base/dtype.h"

/* Name, the type of an unpacked code, bits, least and greatest value, held as, and decoder. Only
 * an element that is held as itself has a decoder, and its bits are 4 or 8. */
#define CLQ_ELEMENTS(ROW) \
    ROW(int2, CLQ_INT8, 2, -2, 1, int4, NULL) \
    ROW(int3, CLQ_INT8, 3, -4, 3, int4, NULL) \
    ROW(int4, CLQ_INT8, 4, -8, 7, int4, clq_offset_binary) \
    ROW(int5, CLQ_INT8, 5, -16, 15, int8, NULL) \
    ROW(int6, CLQ_INT8, 6, -32, 31, int8, NULL) \
    ROW(int7, CLQ_INT8, 7, -64, 63, int8, NULL) \
    ROW(int8, CLQ_INT8, 8, -128, 127, int8, clq_offset_binary) \
    ROW(uint2, CLQ_UINT8, 2, 0, 3, int4, NULL) \
    ROW(uint3, CLQ_UINT8, 3, 0, 7, int4, NULL) \
    ROW(uint4, CLQ_UINT8, 4, 0, 15, int4, NULL) \
    ROW(uint5, CLQ_UINT8, 5, 0, 31, int8, NULL) \
    ROW(uint6, CLQ_UINT8, 6, 0, 63, int8, NULL) \
    ROW(uint7, CLQ_UINT8, 7, 0, 127, int8, NULL) \
    ROW(uint8, CLQ_UINT8, 8, 0, 255, int8, NULL)

#define CLQ_ELEMENT_INDEX(name, ...) CLQ_ELEMENT_##name,
typedef enum { CLQ_ELEMENTS(CLQ_ELEMENT_INDEX) CLQ_ELEMENT_COUNT } clq_element_index;

typedef struct {
    const char *name;
    clq_dtype dtype;
    int bits;
    int low, high;
    clq_element_index held_as;
    const char *decoder;
} clq_element;

extern const clq_element clq_elements[CLQ_ELEMENT_COUNT];
extern const char *const clq_element_names[]; /* in the same order, ending with NULL */

/* The decoder of integers, which kernels with byte arithmetic of their own rely on. */
extern const char clq_offset_binary[];

typedef struct {
    const clq_element *element; /* NULL for floats that stay as they are */
    int64_t group_size;         /* the codes along a row that share a scale, or 0 for all */
} clq_format;

/* The blocks in a row of this length, and the length of the longest. */
int64_t clq_group_count(const clq_format *format, int64_t length);
int64_t clq_group_length(const clq_format *format, int64_t length);

#endif
