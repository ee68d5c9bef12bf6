/* Each takes Compute Library's parameters (a, b). A NaN stays a NaN. */
#pragma once
#include "common/rounding.h"

#define DEFINE_ACTIVATION(name, value) \
    INLINE floatv activate_##name(floatv x, float a, float b) { return value; }

INLINE floatv at_least(floatv x, float low) { return x < low ? (floatv)(low) : x; }
INLINE floatv at_most(floatv x, float high) { return x > high ? (floatv)(high) : x; }
INLINE floatv logistic(floatv x) { return 1.0f / (1.0f + exp(-x)); }

DEFINE_ACTIVATION(identity, x)
DEFINE_ACTIVATION(linear, (a * x) + b)
DEFINE_ACTIVATION(relu, at_least(x, 0.0f))
DEFINE_ACTIVATION(relu6, at_most(at_least(x, 0.0f), 6.0f))
DEFINE_ACTIVATION(bounded_relu, at_most(at_least(x, 0.0f), a))
DEFINE_ACTIVATION(lu_bounded_relu, at_most(at_least(x, b), a))
DEFINE_ACTIVATION(leaky_relu, x > 0.0f ? x : (a * x))
DEFINE_ACTIVATION(abs, fabs(x))
DEFINE_ACTIVATION(square, (x * x))
DEFINE_ACTIVATION(sqrt, square_root_lanes(x))
DEFINE_ACTIVATION(hard_swish, (x * (at_most(at_least(x + 3.0f, 0.0f), 6.0f) * 0.166666667f)))

DEFINE_ACTIVATION(soft_relu, at_least(x, 0.0f) + log1p(exp(-fabs(x))))
DEFINE_ACTIVATION(elu, x >= 0.0f ? x : (a * expm1(x)))
DEFINE_ACTIVATION(logistic, logistic(x))
DEFINE_ACTIVATION(tanh, (a * tanh(b * x)))
DEFINE_ACTIVATION(swish, (x * logistic(a * x)))
DEFINE_ACTIVATION(gelu, (0.5f * x * (1.0f + erf(x * M_SQRT1_2_F))))
DEFINE_ACTIVATION(gelu_tanh, (0.5f * x * (1.0f + tanh(0.797884561f * (x + 0.044715f * x * x * x)))))
