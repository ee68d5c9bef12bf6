#include "ops/quantize/encode.h"

#include "ops/quantize/cast.h"
#include "ops/quantize/tiles.h"
#include "plan/streams.h"

enum { TABLE_ROWS = 4, TABLE_LENGTH = 256 };
enum { ONE = 0x3f800000 }; /* the bits of 1.0f */
typedef enum { WHOLE_BLOCKS, MEASURING, MEASURED } pass_kind;

clq_encoded clq_describe_encoded(const clq_format *format, const clq_shape *shape) {
    const clq_dtype code_type = format->element->dtype == CLQ_INT8 ? CLQ_INT8 : CLQ_UINT8;
    const clq_dtype scale_type =
        format->scale_dtype == CLQ_ABSENT ? CLQ_FLOAT32 : format->scale_dtype;
    clq_shape blocks = *shape;
    for (int axis = 0; axis < shape->ndim; axis++) {
        int64_t *size = &blocks.size[axis];
        if (format->per_tensor) {
            *size = 1;
        } else if (axis == shape->ndim - 1) {
            *size = clq_group_count(format, *size);
        } else if (axis == shape->ndim - 2 && format->group_rows) {
            *size = clq_divide_up(*size, format->group_rows);
        }
    }
    clq_encoded parts = {
        .codes = clq_tensor_of(code_type, shape),
        .scales = clq_tensor_of(clq_dtypes[scale_type].size == 1 ? CLQ_UINT8 : scale_type, &blocks),
    };
    if (format->rule == CLQ_RULE_ZERO_POINT) parts.shifts = clq_tensor_of(code_type, &blocks);
    if (format->rule == CLQ_RULE_OFFSET) parts.shifts = clq_tensor_of(CLQ_FLOAT32, &blocks);
    if (format->rule == CLQ_RULE_TWO_LEVEL)
        parts.global_scale = clq_tensor_of(CLQ_FLOAT32, &(clq_shape){0});
    return parts;
}

bool clq_check_encoding(const clq_format *format, const clq_tensor *table,
                        const clq_tensor *static_scale, clq_status *status) {
    if (!format->element || format->element->specials == CLQ_UNSIGNED || format->group_size < 0 ||
        format->group_rows < 0) {
        return clq_fail(
            status, CLQ_VALUE_ERROR,
            "a format needs a signed float, an integer or a table, and blocks of 1 or more");
    }
    const bool has_table =
        table && clq_is_given(table) && clq_count(table) == (int64_t)TABLE_ROWS * TABLE_LENGTH;
    if (format->element->kind == CLQ_TABLE_ELEMENT && !has_table)
        return clq_fail(status, CLQ_VALUE_ERROR, "a table's codes need its values");
    if (!static_scale || !clq_is_given(static_scale)) return true;
    if (clq_count(static_scale) != 1) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "global_scale must be one number, but has shape %s",
                        clq_shape_text(&static_scale->shape).text);
    }
    const bool is_plain = format->rule <= CLQ_RULE_FULL_RANGE && format->scale_dtype == CLQ_ABSENT;
    return format->rule == CLQ_RULE_TWO_LEVEL || (format->per_tensor && is_plain) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "global_scale is for nvfp4, and for symmetric formats with per_tensor=True, "
                    "a float32 scale and no scale_rule. Leave it out");
}

static bool is_in_vectors(const clq_tensor *tensor, const clq_segments *segments) {
    const int lanes = segments->lanes;
    return segments->length % lanes == 0 && segments->segment_length % lanes == 0 &&
           clq_is_aligned(tensor, lanes * clq_item_size(tensor));
}

static bool is_ranged(const clq_format *format) {
    return format->rule == CLQ_RULE_ZERO_POINT || format->rule == CLQ_RULE_OFFSET;
}

/* The arguments of quantize/encode.cl. */
typedef struct {
    const clq_format *format;
    const clq_tensor *x, *static_scale;
    clq_encoded to;
    bool writes_floats, keeps_global;
    clq_tensor ranges;
} encoding;

static clq_tiles tiles_of(const clq_plan *plan, const encoding *job, const clq_format *format,
                          clq_cutting cutting) {
    const clq_tensor *x = job->x, *result = &job->to.codes;
    clq_tiles tiles = {.segments.segment_length = 1, .tile_rows = 1};
    if (clq_count(x)) {
        tiles = clq_block_tiles(format, &x->shape, false);
    } else { /* there may still be scales to write */
        const clq_encoded parts = clq_describe_encoded(format, &x->shape);
        tiles.segments.rows = clq_max(clq_count(&parts.scales), 1);
    }
    tiles.segments.lanes = clq_stream_lanes(plan, x->dtype, result->dtype);
    const bool may_hold = !is_ranged(format) && clq_item_size(result) <= clq_item_size(x) &&
                          is_in_vectors(x, &tiles.segments) &&
                          is_in_vectors(result, &tiles.segments);
    clq_share_tiles(plan, &tiles, cutting, may_hold);
    return tiles;
}

static int scale_type_of(clq_dtype dtype) {
    static const clq_dtype numbered[] = {CLQ_FLOAT32, CLQ_FLOAT16, CLQ_BFLOAT16, CLQ_FLOAT8_E4M3FN,
                                         CLQ_FLOAT8_E8M0FNU};
    int type = CLQ_COUNT(numbered) - 1;
    while (type && numbered[type] != dtype) type--;
    return type;
}

/* Finishes the launch of a kernel whose parameters end with FORMAT, TILES. */
static bool plan_tiles(clq_plan *plan, clq_launch *launch, const clq_format *format,
                       const clq_tensor *table, bool keeps_global, const clq_tiles *tiles) {
    const clq_element *element = format->element;
    const int choices = format->rounding | (int)format->rule << 4 | (int)format->match << 8 |
                        scale_type_of(format->scale_dtype) << 12 | !keeps_global << 16;
    const int32_t numbers[4] = {clq_element_traits(element), choices, element->low, element->high};
    clq_define_for_tiles(plan, launch, tiles, "TRAITS", numbers[0]);
    clq_define_for_tiles(plan, launch, tiles, "CHOICES", choices);
    clq_pass(launch, numbers, sizeof numbers);
    clq_pass_long(launch, clq_random_key(format->seed, format->first_index));
    clq_pass_tensor(launch, table);
    return clq_plan_tiles(plan, launch, tiles);
}

static bool plan_pass(clq_plan *plan, const encoding *job, const clq_tiles *tiles, pass_kind pass) {
    const clq_tensor absent = {0};
    clq_launch launch = {.path = "quantize/encode.cl"};
    clq_define_type(&launch, "FLOAT", job->x->dtype);
    if (job->writes_floats) clq_define_type(&launch, "RESULT", job->to.codes.dtype);
    clq_define(&launch, "RANGED", is_ranged(job->format));
    clq_define(&launch, "HELD_VECTORS", tiles->held);
    clq_define(&launch, "HELD_TILES", tiles->held ? (int)tiles->teams.run : 1);
    clq_define_for_tiles(plan, &launch, tiles, "PASS", (int)pass);
    const clq_element *element = job->format->element;
    if (element->kind == CLQ_TABLE_ELEMENT && tiles->held)
        clq_define_known(plan, &launch, "LOCAL_TABLE", element->high + 1);
    /* The last values that were measured are still in L2. */
    if (pass != MEASURING && job->ranges.buffer) clq_define_known(plan, &launch, "BACKWARDS", 1);
    clq_pass_tensor(&launch, job->x);
    clq_pass_tensor(&launch, &job->to.codes);
    clq_pass_bytes(&launch, clq_count(&job->to.scales) ? &job->to.scales : &absent);
    clq_pass_bytes(&launch, &job->to.shifts);
    clq_pass_tensor(&launch, &job->to.global_scale);
    clq_pass_tensor(&launch, &job->ranges);
    clq_pass_parameter(&launch, job->static_scale ? job->static_scale : &absent, ONE);
    clq_pass_long(&launch, pass);
    return plan_tiles(plan, &launch, job->format, &job->to.table, job->keeps_global, tiles);
}

static bool plan_ranges(clq_plan *plan, encoding *job, const clq_tiles *tiles) {
    job->ranges = clq_vector_of(CLQ_UINT32, 2 * tiles->segments.rows);
    if (!clq_plan_allocate(plan, &job->ranges)) return false;
    clq_launch launch = {.path = "quantize/clear.cl"};
    clq_pass_tensor(&launch, &job->ranges);
    return clq_plan_items(plan, &launch, 1, clq_count(&job->ranges)) &&
           plan_pass(plan, job, tiles, MEASURING);
}

static bool plan_encoding(clq_plan *plan, encoding *job) {
    const clq_format *format = job->format;
    const bool is_static = job->static_scale && clq_is_given(job->static_scale);
    if (format->rule != CLQ_RULE_TWO_LEVEL) {
        const clq_tiles tiles = tiles_of(plan, job, format, is_static ? CLQ_CUT_ALL : CLQ_CUT_LONG);
        if (tiles.is_cut && !is_static && !plan_ranges(plan, job, &tiles)) return false;
        return plan_pass(plan, job, &tiles, tiles.is_cut ? MEASURED : WHOLE_BLOCKS);
    }
    const clq_format whole = {.element = format->element, .per_tensor = true};
    const clq_tiles all = tiles_of(plan, job, &whole, CLQ_CUT_ALL);
    const clq_tiles tiles = tiles_of(plan, job, format, CLQ_CUT_NONE); /* `ranges` is taken */
    return (is_static || plan_ranges(plan, job, &all)) &&
           plan_pass(plan, job, &tiles, WHOLE_BLOCKS);
}

bool clq_plan_encode(clq_plan *plan, const clq_format *format, const clq_tensor *x,
                     const clq_tensor *static_scale, const clq_encoded *to) {
    return plan_encoding(plan, &(encoding){.format = format,
                                           .x = x,
                                           .static_scale = static_scale,
                                           .to = *to,
                                           .keeps_global = true});
}

bool clq_plan_fake_quantize(clq_plan *plan, const clq_format *format, const clq_tensor *x,
                            const clq_tensor *static_scale, const clq_tensor *table,
                            const clq_tensor *left_out, const clq_tensor *result) {
    encoding job = {.format = format,
                    .x = x,
                    .static_scale = static_scale,
                    .to = {.codes = *result},
                    .writes_floats = true,
                    .keeps_global = !left_out};
    if (left_out) job.to.global_scale = *left_out;
    if (table) job.to.table = *table;
    return plan_encoding(plan, &job);
}

bool clq_plan_decode(clq_plan *plan, const clq_format *format, const clq_encoded *from,
                     const clq_tensor *result) {
    if (clq_count(result) == 0) return true;
    clq_tiles tiles = clq_block_tiles(format, &result->shape, clq_is_given(&from->permutation));
    tiles.segments.lanes = clq_stream_lanes(plan, result->dtype, result->dtype);
    clq_share_tiles(plan, &tiles, CLQ_CUT_LONG, false);
    clq_launch launch = {.path = "quantize/decode.cl"};
    clq_define_type(&launch, "RESULT", result->dtype);
    clq_pass_tensor(&launch, &from->codes);
    clq_pass_tensor(&launch, result);
    clq_pass_bytes(&launch, &from->scales);
    clq_pass_bytes(&launch, &from->shifts);
    clq_pass_parameter(&launch, &from->global_scale, ONE);
    clq_pass_tensor(&launch, &from->permutation);
    clq_pass_long(&launch, tiles.is_cut);
    return plan_tiles(plan, &launch, format, &from->table, true, &tiles);
}
