/* The functions and methods that this family's kernels take as arguments. The host includes this
 * file too, and makes its options' words of the same lists. */
#ifndef CLQ_GENERAL_NAMES_H
#define CLQ_GENERAL_NAMES_H

/* clang-format off */
#define CLQ_FUNCTIONS(X) \
    /* Of the bits of two elements. For bit_and the second may be an int8, which is widened. */ \
    X(bit_and) X(bit_or) X(bit_xor) \
    /* Of two integers or floats: the comparisons, then the divisions, then the rest. */ \
    X(equal) X(not_equal) X(less) X(less_equal) \
    X(divide) X(floor_divide) X(floor_modulo) \
    X(add) X(subtract) X(multiply) X(minimum) X(maximum) X(squared_difference) \
    /* Of two floats. */ \
    X(prelu) X(prelu_by_sign) X(power) \
    /* Of one float. */ \
    X(floor) X(ceil) X(round) X(sqrt) X(rsqrt) \
    X(exp) X(expm1) X(log) X(tanh) X(logistic) X(erf) X(sin) X(cos) \
    /* Of one integer or float. */ \
    X(abs) X(negative) X(identity)

#define CLQ_REDUCTIONS(X) X(sum) X(product) X(greatest) X(least) X(argmax) X(argmin)

#define CLQ_INTERPOLATIONS(X) \
    X(values_first) X(weights_first) X(differences) X(ties_away) X(ties_up)
/* clang-format on */

#define CLQ_ENUMERATOR(name) clq_general_##name,
enum { CLQ_FUNCTIONS(CLQ_ENUMERATOR) };
enum { CLQ_REDUCTIONS(CLQ_ENUMERATOR) };
enum { CLQ_INTERPOLATIONS(CLQ_ENUMERATOR) };

#endif
