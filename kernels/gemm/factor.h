/* Reads an operand of a scaled product, one element at a time. Its format is an argument, so one
 * program serves them all. The host's side is csrc/ops/gemm/factor.h. */
#pragma once
#include "common/segments.h"
#include "common/small_floats.h"

/* Any other kind of number is a small float's traits. */
enum { SINGLE = -1, HALF = -2, BFLOAT = -3, SIGNED_BYTE = -4, UNSIGNED_BYTE = -5, INDEX = -6 };

/* Matrices, with steps in bytes. A line runs along k. */
typedef struct {
    __global const uchar *first; /* null if there are none */
    long matrix_step, line_step, step;
    int kind;
} numbers;

#define NUMBERS(name) INPUT(uchar, name), long2 name##_steps, long2 name##_form
#define NUMBERS_OF(name) \
    {name##_buffer ? TENSOR(name) : 0, name##_steps.x, name##_steps.y, name##_form.x, \
     (int)name##_form.y}

typedef struct {
    numbers codes, scales, shifts;
    __global const float *table;
    int lines, depth, group_lines, group_size;
    float middle, unit; /* of integers: the usual zero point, and what 1 is worth */
} factor;

#define FACTOR \
    NUMBERS(codes), NUMBERS(scales), NUMBERS(shifts), INPUT(float, table), int4 sizes, \
        float2 integers
#define THIS_FACTOR \
    {NUMBERS_OF(codes), \
     NUMBERS_OF(scales), \
     NUMBERS_OF(shifts), \
     TENSOR(table), \
     sizes.x, \
     sizes.y, \
     sizes.z, \
     sizes.w, \
     integers.x, \
     integers.y}

INLINE void move_to(numbers *all, int matrix, int line) {
    if (all->first) all->first += matrix * all->matrix_step + line * all->line_step;
}

/* From here on it is one line, counted over all its matrices. */
INLINE void select_line(factor *from, int line) {
    const int matrix = line / from->lines, within = line % from->lines;
    move_to(&from->codes, matrix, within);
    move_to(&from->scales, matrix, within / from->group_lines);
    move_to(&from->shifts, matrix, within / from->group_lines);
}

INLINE float number_at(const numbers *line, int index) {
    __global const uchar *at = line->first + index * line->step;
    if (line->kind >= 0) return small_float_value(*at, line->kind);
    if (line->kind == SINGLE) return *(__global const float *)at;
    if (line->kind == HALF) return vload_half(0, (__global const half *)at);
    if (line->kind == BFLOAT) return as_float((uint)(*(__global const ushort *)at) << 16);
    return line->kind == SIGNED_BYTE ? (float)as_char(*at) : (float)*at;
}

INLINE float scale_at(const factor *line, int k) {
    return line->scales.first ? number_at(&line->scales, k / line->group_size) : 1.0f;
}

INLINE bool has_offsets(const factor *line) {
    return line->shifts.first && line->shifts.kind == SINGLE;
}

/* Less its zero point, and without its scale. */
INLINE float element_at(const factor *line, int k) {
    const float code = number_at(&line->codes, k);
    if (line->codes.kind == INDEX) return line->table[(int)code];
    if (line->codes.kind > SIGNED_BYTE) return code;
    const bool has_zero_points = line->shifts.first && !has_offsets(line);
    const float zero =
        has_zero_points ? number_at(&line->shifts, k / line->group_size) : line->middle;
    return (code - zero) * line->unit;
}
