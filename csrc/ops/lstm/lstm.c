/* The integer LSTM over a whole sequence, as one plan. One product serves the input at all times.
 * Each time then takes the recurrent product, lstm/step.cl, and the projection if there is one.
 *
 * The gates' weights stand side by side, and the zero points are already in the biases. The
 * recurrent and projection weights may be padded with zeros, and the states' rows are as wide. */
#include "ops/matmul/product.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum {
    X,
    OUTPUT,
    CELL,
    INPUT_WEIGHTS,
    RECURRENT_WEIGHTS,
    PROJECTION_WEIGHTS,
    PROJECTION_BIAS,
    CELL_CONSTANTS,
    GATE_CONSTANTS
};
enum {
    NORMALIZES,
    CELL_EXPONENT,
    CELL_LOW,
    CELL_HIGH,
    TIES_UP_CELLS,
    HIDDEN_MULTIPLIER,
    HIDDEN_SHIFT,
    HIDDEN_OFFSET,
    PROJECTION_MULTIPLIER,
    PROJECTION_SHIFT,
    STAGE_OPTIONS
};

/* As kernels/lstm/constants.h has them. */
enum { CONSTANTS_PER_CELL = 5, CONSTANTS_PER_GATE = 9 };
enum { CPU_SEGMENT = 1024 };

typedef struct {
    int64_t batch, time, features, cells, outputs, gates;
    int64_t output_width, hidden_width; /* with padding */
    bool projects;
} lstm_sizes;

typedef struct {
    clq_tensor input_sums;     /* [batch, time, gates * cells] */
    clq_tensor recurrent_sums; /* [batch, gates * cells] */
    clq_tensor outputs;        /* [time + 1, batch, output_width], from the initial state on */
    clq_tensor hidden;         /* [batch, hidden_width], if there is a projection */
    clq_tensor cell;
} lstm_memory;

static lstm_sizes sizes_of(const clq_tensor *operands) {
    const clq_shape *x = &operands[X].shape;
    return (lstm_sizes){
        .batch = clq_shape_size(x, -3),
        .time = clq_shape_size(x, -2),
        .features = clq_shape_size(x, -1),
        .cells = clq_shape_size(&operands[CELL].shape, -1),
        .outputs = clq_shape_size(&operands[OUTPUT].shape, -1),
        .gates = clq_shape_size(&operands[GATE_CONSTANTS].shape, -2),
        .output_width = clq_shape_size(&operands[RECURRENT_WEIGHTS].shape, -2),
        .hidden_width = clq_shape_size(&operands[PROJECTION_WEIGHTS].shape, -2),
        .projects = clq_is_given(&operands[PROJECTION_WEIGHTS]),
    };
}

/* QLSTM has told users what does not fit. This keeps the kernels within their arrays. */
static bool shapes_agree(const clq_tensor *operands, const lstm_sizes *size) {
    const int64_t columns = clq_times(size->gates, size->cells);
    const clq_shape shapes[] = {
        [X] = {3, {size->batch, size->time, size->features}},
        [OUTPUT] = {2, {size->batch, size->outputs}},
        [CELL] = {2, {size->batch, size->cells}},
        [INPUT_WEIGHTS] = {2, {size->features, columns}},
        [RECURRENT_WEIGHTS] = {2, {size->output_width, columns}},
        [PROJECTION_WEIGHTS] = {2, {size->hidden_width, size->output_width}},
        [PROJECTION_BIAS] = {1, {size->output_width}},
        [CELL_CONSTANTS] = {3, {size->gates, CONSTANTS_PER_CELL, size->cells}},
        [GATE_CONSTANTS] = {2, {size->gates, CONSTANTS_PER_GATE}},
    };
    for (int i = X; i <= GATE_CONSTANTS; i++) {
        if (clq_is_given(&operands[i]) && !clq_shape_equal(&operands[i].shape, &shapes[i])) {
            return false;
        }
    }
    return (size->gates == 3 || size->gates == 4) && size->cells > 0 &&
           size->outputs <= size->output_width &&
           (size->projects ? size->cells <= size->hidden_width : size->cells == size->outputs);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const lstm_sizes size = sizes_of(arguments->operands);
    if (!shapes_agree(arguments->operands, &size)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "the shapes of x, the state and the weights differ");
    }
    results[0] = clq_tensor_of(CLQ_INT8, &(clq_shape){3, {size.batch, size.time, size.outputs}});
    results[1] = clq_tensor_of(CLQ_INT16, &arguments->operands[CELL].shape);
    return clq_check_product_size(clq_times(size.batch, size.time),
                                  clq_max(size.gates * size.cells, size.output_width),
                                  clq_max(size.features, size.output_width), status);
}

static clq_tensor matrix_of(clq_dtype dtype, int64_t rows, int64_t columns) {
    return clq_tensor_of(dtype, &(clq_shape){2, {rows, columns}});
}

/* The output state after this many steps. */
static clq_tensor output_after(const lstm_memory *memory, int64_t steps) {
    const int64_t *size = memory->outputs.shape.size;
    clq_tensor state = clq_reshaped(&memory->outputs, &(clq_shape){2, {size[1], size[2]}});
    state.offset += steps * memory->outputs.stride[0];
    return state;
}

static bool plan_product(clq_plan *plan, const clq_tensor *a, const clq_tensor *weights,
                         const clq_output *output) {
    clq_product product = {.a = *a, .b = *weights, .wraps = true, .output = *output};
    product.output.rows = clq_shape_without_last(&a->shape, 1);
    product.output.columns = weights->shape.size[1];
    return clq_plan_product(plan, &product);
}

static clq_tensor host_integer(int32_t *value) {
    clq_tensor tensor = clq_vector_of(CLQ_INT32, 1);
    tensor.host = (char *)value;
    return tensor;
}

static bool plan_projection(clq_plan *plan, const clq_arguments *arguments,
                            const clq_tensor *hidden, const clq_tensor *result) {
    int32_t multiplier = (int32_t)arguments->options[PROJECTION_MULTIPLIER].integer;
    int32_t shift = (int32_t)arguments->options[PROJECTION_SHIFT].integer;
    clq_tensor stage[CLQ_STAGE_BIAS + 1] = {[CLQ_STAGE_MULTIPLIER] = host_integer(&multiplier),
                                            [CLQ_STAGE_SHIFT] = host_integer(&shift)};
    const clq_output output = {.stage = {stage, &arguments->options[STAGE_OPTIONS]},
                               .bias = arguments->operands[PROJECTION_BIAS],
                               .result = *result};
    return plan_product(plan, hidden, &arguments->operands[PROJECTION_WEIGHTS], &output);
}

static bool plan_gates(clq_plan *plan, const clq_arguments *arguments, const lstm_sizes *size,
                       const lstm_memory *memory, int64_t time, const clq_tensor *hidden) {
    clq_tensor input_sums = memory->input_sums;
    input_sums.offset += time * input_sums.stride[0];
    clq_launch launch = {.path = "lstm/step.cl"};
    clq_pass_tensor(&launch, &input_sums);
    clq_pass_long(&launch, size->time * size->gates * size->cells);
    clq_pass_tensor(&launch, &memory->recurrent_sums);
    clq_pass_tensor(&launch, &memory->cell);
    clq_pass_tensor(&launch, hidden);
    clq_pass_long(&launch, hidden->shape.size[1]);
    clq_pass_tensor(&launch, &arguments->operands[CELL_CONSTANTS]);
    clq_pass_tensor(&launch, &arguments->operands[GATE_CONSTANTS]);
    clq_pass_long(&launch, size->gates);
    for (int i = NORMALIZES; i <= HIDDEN_OFFSET; i++) {
        const int32_t value = (int32_t)arguments->options[i].integer;
        clq_pass(&launch, &value, sizeof value);
    }
    const int lanes = clq_natural_lanes(plan);
    int64_t segment_length =
        clq_plans_for_cpu(plan) ? CPU_SEGMENT : (int64_t)clq_natural_group(plan) * lanes;
    if (arguments->options[NORMALIZES].integer) segment_length = size->cells;
    return clq_plan_segments(plan, &launch,
                             &(clq_segments){size->batch, size->cells, segment_length, lanes, 1});
}

static bool plan_step(clq_plan *plan, const clq_arguments *arguments, const lstm_sizes *size,
                      const lstm_memory *memory, int64_t time) {
    const clq_tensor before = output_after(memory, time), after = output_after(memory, time + 1);
    return plan_product(plan, &before, &arguments->operands[RECURRENT_WEIGHTS],
                        &(clq_output){.result = memory->recurrent_sums}) &&
           plan_gates(plan, arguments, size, memory, time,
                      size->projects ? &memory->hidden : &after) &&
           (!size->projects || plan_projection(plan, arguments, &memory->hidden, &after));
}

/* Padding is never written here, since it meets only weights of zero. */
static bool plan_memory(clq_plan *plan, const clq_tensor *operands, const lstm_sizes *size,
                        lstm_memory *memory) {
    const int64_t columns = size->gates * size->cells;
    memory->input_sums = matrix_of(CLQ_INT32, size->batch * size->time, columns);
    memory->recurrent_sums = matrix_of(CLQ_INT32, size->batch, columns);
    memory->hidden = matrix_of(CLQ_INT8, size->batch, size->hidden_width);
    memory->outputs =
        clq_tensor_of(CLQ_INT8, &(clq_shape){3, {size->time + 1, size->batch, size->output_width}});
    if (!clq_plan_allocate(plan, &memory->input_sums) ||
        !clq_plan_allocate(plan, &memory->recurrent_sums) ||
        !clq_plan_allocate(plan, &memory->outputs) ||
        (size->projects && !clq_plan_allocate(plan, &memory->hidden))) {
        return false;
    }
    clq_tensor initial = output_after(memory, 0);
    initial.shape.size[1] = size->outputs;
    return clq_plan_copy(plan, &operands[OUTPUT], &initial);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands;
    const lstm_sizes size = sizes_of(operands);
    if (!clq_plan_copy(plan, &operands[CELL], &results[1])) return false;
    if (size.time == 0) return true;

    lstm_memory memory = {.cell = results[1]};
    const clq_tensor x =
        clq_reshaped(&operands[X], &(clq_shape){2, {size.batch * size.time, size.features}});
    bool ok = plan_memory(plan, operands, &size, &memory) &&
              plan_product(plan, &x, &operands[INPUT_WEIGHTS],
                           &(clq_output){.result = memory.input_sums});
    for (int64_t time = 0; ok && time < size.time; time++) {
        ok = plan_step(plan, arguments, &size, &memory, time);
    }
    const clq_tensor first = output_after(&memory, 1);
    clq_tensor by_batch = clq_with_axis(&first, 1, size.time, memory.outputs.stride[0]);
    by_batch.shape.size[2] = size.outputs;
    return ok && clq_plan_copy(plan, &by_batch, &results[0]);
}

const clq_operator clq_op_lstm = {
    .name = "lstm",
    .operands =
        {
            {"x", CLQ_ONLY(CLQ_INT8), CLQ_DENSE},
            {"output", CLQ_ONLY(CLQ_INT8), CLQ_STRIDED},
            {"cell", CLQ_ONLY(CLQ_INT16), CLQ_STRIDED},
            {"input_weights", CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS},
            {"recurrent_weights", CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS},
            {"projection_weights", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS},
            {"projection_bias", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"cell_constants", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"gate_constants", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
        },
    .options = {CLQ_INTEGER_OPTION("normalizes"), CLQ_INTEGER_OPTION("cell_exponent"),
                CLQ_INTEGER_OPTION("cell_low"), CLQ_INTEGER_OPTION("cell_high"),
                CLQ_INTEGER_OPTION("ties_up_cells"), CLQ_INTEGER_OPTION("hidden_multiplier"),
                CLQ_INTEGER_OPTION("hidden_shift"), CLQ_INTEGER_OPTION("hidden_offset"),
                CLQ_INTEGER_OPTION("multiplier"), CLQ_INTEGER_OPTION("shift"), CLQ_STAGE_OPTIONS},
    .variants = &clq_product_variants,
    .check = check,
    .plan = plan_call,
};
