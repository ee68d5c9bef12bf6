/* What an operator is: a description of its arguments, and two functions. */
#ifndef CLQ_PLAN_OPERATOR_H
#define CLQ_PLAN_OPERATOR_H

#include "base/window.h"
#include "plan/variant.h"

enum { CLQ_MAX_OPERANDS = 16, CLQ_MAX_OPTIONS = 44, CLQ_MAX_RESULTS = 2 };

/* The form in which `plan` receives an operand, on the device unless it says otherwise. */
typedef enum {
    CLQ_DENSE,     /* C order, with float64 rounded to float32 */
    CLQ_MATRICES,  /* dense, or dense once the last two axes are swapped */
    CLQ_WEIGHTS,   /* as CLQ_MATRICES, or packed */
    CLQ_STRIDED,   /* any strides */
    CLQ_PARAMETER, /* any strides, or a single host element: see clq_plan_parameter */
    CLQ_INITIAL,   /* not received: the first result holds its values. Only the first operand */
} clq_operand_form;

typedef struct {
    const char *name;
    clq_dtype_set types;
    clq_operand_form form;
} clq_operand_spec;

typedef enum { CLQ_INTEGER, CLQ_FLOATING, CLQ_WORD, CLQ_DTYPE } clq_option_kind;

typedef struct {
    const char *name;
    clq_option_kind kind;
    const char *const *words; /* the choices for a CLQ_WORD, ending with NULL */
    clq_dtype_set types;      /* the choices for a CLQ_DTYPE */
} clq_option_spec;

#define CLQ_FLOATING_OPTION(option) {.name = (option), .kind = CLQ_FLOATING}
#define CLQ_INTEGER_OPTION(option) {.name = (option), .kind = CLQ_INTEGER}

typedef struct {
    bool given;
    int64_t integer; /* also the index of a word, or a clq_dtype; 0 if not given */
    double floating;
} clq_option;

/* In the order of the operator's lists. */
typedef struct {
    clq_tensor operands[CLQ_MAX_OPERANDS];
    clq_option options[CLQ_MAX_OPTIONS];
    const void *details; /* for an operator that only a graph's pass calls: see graph/graph.h */
} clq_arguments;

/* Pure. Fills a zeroed layer from a checked call, for one of the chain's variants, or gives false
 * if no kind of layer computes it. See ops/chain/layer.h. */
typedef struct clq_layer clq_layer;
typedef bool clq_layer_describer(const clq_variant *variant, const clq_arguments *arguments,
                                 const clq_tensor *result, clq_layer *layer);

typedef struct {
    const char *name;
    clq_operand_spec operands[CLQ_MAX_OPERANDS];
    clq_option_spec options[CLQ_MAX_OPTIONS];
    const clq_variant_table *variants;
    unsigned elementwise; /* bit i: a result element reads only operand i's element in its place */

    /* Pure. Operand types are already checked. Describes the results, or gives a message. */
    bool (*check)(const clq_arguments *arguments, clq_tensor *results, clq_status *status);

    /* Adds the steps, and may change its copy of the arguments on the way. The results are dense,
     * on the device, apart from every operand, and not all empty. A float64 result is computed as
     * float32 and widened afterwards. No step writes a result ahead of a guard, unless the
     * operator takes no `out`. */
    bool (*plan)(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results);

    /* Turns checked arguments into those of a call whose first result is the window, which is not
     * empty. It first widens the window if it cannot compute that part alone. A second result's
     * axes are the first ones of the window. NULL if the operator runs only whole. */
    void (*narrow)(clq_arguments *arguments, clq_window *window);

    /* Whether `plan` can write this result, which is on the device but not dense. NULL for no. */
    bool (*writes_strided)(const clq_arguments *arguments, const clq_tensor *result);

    /* Bit i: on this device the checked call does better without operand i. May be NULL. */
    unsigned (*does_without)(const clq_device *device, const clq_arguments *arguments);

    clq_layer_describer *as_layer; /* NULL if no call of it can join a chain */
} clq_operator;

#endif
