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

/* Name, the type of an unpacked code, bits, least and greatest code, bits after the binary point,
 * held as, and decoder. Only an element that is held as itself has a decoder. */
#define CLQ_INTEGER_ELEMENTS(ROW) \
    ROW(int2, CLQ_INT8, 2, -2, 1, 0, int4, NULL) \
    ROW(int3, CLQ_INT8, 3, -4, 3, 0, int4, NULL) \
    ROW(int4, CLQ_INT8, 4, -8, 7, 0, int4, clq_offset_binary) \
    ROW(int5, CLQ_INT8, 5, -16, 15, 0, int8, NULL) \
    ROW(int6, CLQ_INT8, 6, -32, 31, 0, int8, NULL) \
    ROW(int7, CLQ_INT8, 7, -64, 63, 0, int8, NULL) \
    ROW(int8, CLQ_INT8, 8, -128, 127, 0, int8, clq_offset_binary) \
    ROW(uint2, CLQ_UINT8, 2, 0, 3, 0, int4, NULL) \
    ROW(uint3, CLQ_UINT8, 3, 0, 7, 0, int4, NULL) \
    ROW(uint4, CLQ_UINT8, 4, 0, 15, 0, int4, NULL) \
    ROW(uint5, CLQ_UINT8, 5, 0, 31, 0, int8, NULL) \
    ROW(uint6, CLQ_UINT8, 6, 0, 63, 0, int8, NULL) \
    ROW(uint7, CLQ_UINT8, 7, 0, 127, 0, int8, NULL) \
    ROW(uint8, CLQ_UINT8, 8, 0, 255, 0, int8, NULL) \
    ROW(mxint8, CLQ_INT8, 8, -128, 127, 6, mxint8, clq_offset_binary)

/* What a float has besides finite values. kernels/common/small_floats.h has the same numbers. */
typedef enum {
    CLQ_ALL_FINITE,
    CLQ_TOP_NAN,  /* the greatest magnitude is NaN */
    CLQ_IEEE,     /* the greatest exponent has the infinities and NaNs */
    CLQ_ZERO_NAN, /* NaN stands in the place of -0 */
    CLQ_UNSIGNED, /* as CLQ_TOP_NAN, with no sign, no zero and no subnormals */
} clq_specials;

// clang-format off
/* Name, type, bits of the exponent and of the mantissa, bias, and specials. */
#define CLQ_FLOAT_ELEMENTS(ROW) \
    ROW(float8_e4m3fn, CLQ_FLOAT8_E4M3FN, 4, 3, 7, CLQ_TOP_NAN) \
    ROW(float8_e5m2, CLQ_FLOAT8_E5M2, 5, 2, 15, CLQ_IEEE) \
    ROW(float8_e4m3fnuz, CLQ_FLOAT8_E4M3FNUZ, 4, 3, 8, CLQ_ZERO_NAN) \
    ROW(float8_e5m2fnuz, CLQ_FLOAT8_E5M2FNUZ, 5, 2, 16, CLQ_ZERO_NAN) \
    ROW(float8_e4m3, CLQ_FLOAT8_E4M3, 4, 3, 7, CLQ_IEEE) \
    ROW(float8_e3m4, CLQ_FLOAT8_E3M4, 3, 4, 3, CLQ_IEEE) \
    ROW(float8_e4m3b11fnuz, CLQ_FLOAT8_E4M3B11FNUZ, 4, 3, 11, CLQ_ZERO_NAN) \
    ROW(float6_e2m3fn, CLQ_FLOAT6_E2M3FN, 2, 3, 1, CLQ_ALL_FINITE) \
    ROW(float6_e3m2fn, CLQ_FLOAT6_E3M2FN, 3, 2, 3, CLQ_ALL_FINITE) \
    ROW(float4_e2m1fn, CLQ_FLOAT4_E2M1FN, 2, 1, 1, CLQ_ALL_FINITE) \
    ROW(float8_e8m0fnu, CLQ_FLOAT8_E8M0FNU, 8, 0, 127, CLQ_UNSIGNED) \
    CLQ_PLAIN_FLOAT(ROW, 1, 0) CLQ_PLAIN_FLOAT(ROW, 1, 1) CLQ_PLAIN_FLOAT(ROW, 1, 2) \
    CLQ_PLAIN_FLOAT(ROW, 1, 3) CLQ_PLAIN_FLOAT(ROW, 1, 4) CLQ_PLAIN_FLOAT(ROW, 1, 5) \
    CLQ_PLAIN_FLOAT(ROW, 1, 6) \
    CLQ_PLAIN_FLOAT(ROW, 2, 0) CLQ_PLAIN_FLOAT(ROW, 2, 1) CLQ_PLAIN_FLOAT(ROW, 2, 2) \
    CLQ_PLAIN_FLOAT(ROW, 2, 3) CLQ_PLAIN_FLOAT(ROW, 2, 4) CLQ_PLAIN_FLOAT(ROW, 2, 5) \
    CLQ_PLAIN_FLOAT(ROW, 3, 0) CLQ_PLAIN_FLOAT(ROW, 3, 1) CLQ_PLAIN_FLOAT(ROW, 3, 2) \
    CLQ_PLAIN_FLOAT(ROW, 3, 3) CLQ_PLAIN_FLOAT(ROW, 3, 4) \
    CLQ_PLAIN_FLOAT(ROW, 4, 0) CLQ_PLAIN_FLOAT(ROW, 4, 1) CLQ_PLAIN_FLOAT(ROW, 4, 2) \
    CLQ_PLAIN_FLOAT(ROW, 4, 3) \
    CLQ_PLAIN_FLOAT(ROW, 5, 0) CLQ_PLAIN_FLOAT(ROW, 5, 1) CLQ_PLAIN_FLOAT(ROW, 5, 2) \
    CLQ_PLAIN_FLOAT(ROW, 6, 0) CLQ_PLAIN_FLOAT(ROW, 6, 1) \
    CLQ_PLAIN_FLOAT(ROW, 7, 0)
#define CLQ_PLAIN_FLOAT(ROW, E, M) ROW(e##E##m##M, CLQ_UINT8, E, M, (1 << (E)) / 2 - 1, CLQ_ALL_FINITE)
// clang-format on

/* A table's code is an index, and its values are an operand. One of up to 16 is held as table16. */
#define CLQ_ELEMENTS(ROW) \
    CLQ_INTEGER_ELEMENTS(ROW) CLQ_FLOAT_ELEMENTS(ROW) ROW(table16, CLQ_UINT8) ROW(table, CLQ_UINT8)

#define CLQ_ELEMENT_INDEX(name, ...) CLQ_ELEMENT_##name,
typedef enum { CLQ_ELEMENTS(CLQ_ELEMENT_INDEX) CLQ_ELEMENT_COUNT } clq_element_index;

typedef enum { CLQ_INTEGER_ELEMENT, CLQ_FLOAT_ELEMENT, CLQ_TABLE_ELEMENT } clq_element_kind;

typedef struct {
    const char *name;
    clq_element_kind kind;
    clq_dtype dtype;
    int bits;
    int low, high; /* of the codes */
    int exponent_bits;
    int mantissa_bits; /* of an integer, those after the binary point */
    int bias;
    clq_specials specials;
    clq_element_index held_as;
    const char *decoder;
} clq_element;

extern const clq_element clq_elements[CLQ_ELEMENT_COUNT];
extern const char *const clq_element_names[]; /* in the same order, ending with NULL */

/* The decoders of integers, and of all else. */
extern const char clq_offset_binary[], clq_raw_bits[];

static inline int clq_field_bits(const clq_element *element) { return element->bits <= 4 ? 4 : 8; }

/* The row of one of CLQ_BYTE_FLOATS, and NULL for any other type. */
const clq_element *clq_element_of(clq_dtype dtype);

/* A row as one number, for kernels/common/small_floats.h. */
int clq_element_traits(const clq_element *element);

/* How a block's scale is chosen. docs/reference/formats.md defines each rule. */
#define CLQ_SCALE_RULES(RULE) \
    RULE(AMAX, "amax") \
    RULE(FULL_RANGE, "full_range") \
    RULE(ZERO_POINT, "zero_point") \
    RULE(OFFSET, "float") \
    RULE(TWO_LEVEL, "two_level") \
    RULE(FLOOR, "floor") \
    RULE(CEIL, "ceil") \
    RULE(EVEN, "even") \
    RULE(RCEIL, "rceil")
#define CLQ_SCALE_RULE_INDEX(name, word) CLQ_RULE_##name,
typedef enum { CLQ_SCALE_RULES(CLQ_SCALE_RULE_INDEX) } clq_scale_rule;

/* Whose order of operations to follow. */
typedef enum {
    CLQ_MATCH_NONE,
    CLQ_MATCH_TORCHAO,
    CLQ_MATCH_COMPRESSED_TENSORS,
    CLQ_MATCH_MODELOPT,
    CLQ_MATCH_BITSANDBYTES,
} clq_match;

/* The words of those two, and of a format's roundings: quantize's, and then "stochastic". */
extern const char *const clq_scale_rule_names[], *const clq_match_names[],
                                                     *const clq_format_roundings[];
enum { CLQ_STOCHASTIC = 5 };

/* Zero is each field's default. */
typedef struct {
    const clq_element *element; /* NULL for floats that stay as they are */
    int64_t group_size;         /* the codes along a row that share a scale, or 0 for all */
    int64_t group_rows;         /* the rows that share it, or 0 for one */
    bool per_tensor;
    clq_dtype scale_dtype; /* CLQ_ABSENT for float32 */
    clq_scale_rule rule;
    clq_match match;
    int rounding;
    int64_t seed;
    int64_t first_index; /* among the random numbers, for a part of a tensor */
} clq_format;

/* The blocks in a row of this length, and the length of the longest. */
int64_t clq_group_count(const clq_format *format, int64_t length);
int64_t clq_group_length(const clq_format *format, int64_t length);

#endif
