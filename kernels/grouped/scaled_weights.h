/* For the kernels that scale each weight as they decode it, and so keep one sum for a whole row.
 * They take any element and any group size. What the element is comes as an argument, so all
 * formats with one FIELD_BITS share a program.
 *
 * A weight is (value - zero point) * scale + offset, with each step rounded to float32. */
#pragma once
#include "common/small_floats.h"
#include "grouped/product.h"

typedef struct {
    __global const float *offsets; /* [groups][N], or null */
    __global const float *table;   /* the value of each code, or null */
    int traits;                    /* of a small float, or 0 */
    int scale_traits;              /* of scales that are bytes, or 0 */
    __local float *values;         /* see `fill_values` */
} weight_meaning;

/* A kernel's last parameters. One that also scales sums has none without SCALES_WEIGHTS. */
#ifdef SCALES_WEIGHTS
#define ANY_WEIGHT_MEANING , INPUT(float, offsets), INPUT(float, table), int2 traits
#define THIS_WEIGHT_MEANING {TENSOR(offsets), TENSOR(table), traits.x, traits.y}
#else
#define ANY_WEIGHT_MEANING
#endif

/* The product as its sums see it, which is one group with no scale if the weights carry theirs. */
INLINE grouped_product as_summed(grouped_product job) {
#ifdef SCALES_WEIGHTS
    job.group_size = (int)job.x_pitch;
    job.scales = 0;
    job.x_is_codes = false;
#endif
    return job;
}

/* Of one group of one column. */
typedef struct {
    float zero_point, scale, offset;
} weight_terms;

INLINE weight_terms terms_of_group(const grouped_product *job, const weight_meaning *meaning,
                                   int group, int column) {
    const long index = group_index(job, group, column);
    weight_terms terms = {job->zero_points ? job->zero_points[index] : 0, 0.0f,
                          meaning->offsets ? meaning->offsets[index] : 0.0f};
    if (meaning->scale_traits) {
        const uint word = ((__global const uint *)job->scales)[group_index(job, group / 4, column)];
        terms.scale = small_float_value(word >> group % 4 * 8 & 0xff, meaning->scale_traits);
    } else {
        terms.scale = scale_of_group(job, group, column);
    }
    return terms;
}

/* The value of every field, for a work-group with an item for each. */
INLINE void fill_values(const weight_meaning *meaning) {
    const uint field = (uint)get_local_id(0);
    if (field > FIELD_MASK) return;
    meaning->values[field] = meaning->table    ? meaning->table[field]
                             : meaning->traits ? small_float_value(field, meaning->traits)
                                               : (float)offset_binary_code((int)field);
}

/* It takes a word as `four_fields` does. */
INLINE float4 four_values(__local const float *values, uint word) {
    const uint4 fields = four_fields(word);
    return (float4)(values[fields.x], values[fields.y], values[fields.z], values[fields.w]);
}

/* Declares `meaning` in such a work-group's kernel. */
#ifdef SCALES_WEIGHTS
#define DECLARE_MEANING(meaning) \
    __local float all_values[1 << FIELD_BITS]; \
    weight_meaning meaning = THIS_WEIGHT_MEANING; \
    meaning.values = all_values; \
    fill_values(&meaning); \
    barrier(CLK_LOCAL_MEM_FENCE)
#else
#define DECLARE_MEANING(meaning) const weight_meaning meaning = {0}
#endif

#define SCALED(values, terms) (((values) - (terms).zero_point) * (terms).scale + (terms).offset)
