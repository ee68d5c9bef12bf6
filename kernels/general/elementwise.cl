/* A function of one or two elements, a clamp, and a conversion to the result's type. */
#include "epilogue/activations.h"
#include "general/names.h"
#include "general/pairs.h"
#include "tflite/processor.h"

#define CASE(name, value) \
    case clq_general_##name: return value;
#define COMPARISON(function, a, b) \
    ((function) == clq_general_equal       ? (a) == (b) \
     : (function) == clq_general_not_equal ? (a) != (b) \
     : (function) == clq_general_less      ? (a) < (b) \
                                           : (a) <= (b))

/* Defines a function of vectors by one of their lanes, which keeps a long one's code short. */
#define DEFINE_BY_LANES(name, type, of_one) \
    INLINE VECTOR(type) name(int function, VECTOR(type) a, VECTOR(type) b) { \
        type lefts[LANES], rights[LANES]; \
        VSTORE(a, 0, lefts); \
        VSTORE(b, 0, rights); \
        NOT_UNROLLED for (int lane = 0; lane < LANES; lane++) \
            lefts[lane] = of_one(function, lefts[lane], rights[lane]); \
        return VLOAD(0, lefts); \
    }

/* A processor may trap on a divisor of 0 or -1. */
INLINE long integer_division(int function, long a, long b) {
    const long quotient = b == 0 ? 0 : b == -1 ? (long)-(ulong)a : a / b;
    const long rest = b == -1 ? 0 : a - quotient * b;
    const bool is_above = rest != 0 && (rest < 0) != (b < 0);
    if (function == clq_general_floor_modulo) return is_above ? rest + b : rest;
    return quotient - (function == clq_general_floor_divide && is_above);
}
DEFINE_BY_LANES(integer_divisions, long, integer_division)

INLINE longv of_integers(int function, longv a, longv b) {
    const VECTOR(ulong) left = AS(ulong)(a), right = AS(ulong)(b); /* these may wrap */
    switch (function) {
        CASE(identity, a)
        CASE(bit_and, a & b)
        CASE(bit_or, a | b)
        CASE(bit_xor, a ^ b)
        CASE(add, AS(long)(left + right))
        CASE(subtract, AS(long)(left - right))
        CASE(multiply, AS(long)(left * right))
        CASE(minimum, a < b ? a : b)
        CASE(maximum, a > b ? a : b)
        CASE(squared_difference, AS(long)((left - right) * (left - right)))
        CASE(abs, a < 0 ? AS(long)(-left) : a)
        CASE(negative, AS(long)(-left))
    default: return integer_divisions(function, a, b);
    }
}

INLINE float rare_function(int function, float a, float b) {
    switch (function) {
        CASE(power, pow(a, b))
        CASE(sin, sin(a))
        CASE(cos, cos(a))
        CASE(log, log(a))
        CASE(expm1, expm1(a))
        CASE(erf, erf(a))
        CASE(tanh, tanh(a))
    default: {
        const float rest = fmod(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    }
}
DEFINE_BY_LANES(rare_functions, float, rare_function)

/* A quotient that was rounded up to a whole number leaves a remainder against the divisor's sign.
 * Beyond 2**24 the remainder's own floor may bring it to a tie. */
INLINE floatv floor_of_quotient(floatv a, floatv b) {
    const floatv whole = floor(divide_lanes(a, b)), rest = fma(-whole, b, a);
    const floatv near = (b < 0.0f ? rest > 0.0f : rest < 0.0f) ? whole - 1.0f : whole;
    const intv is_far = (fabs(whole) > 0x1p24f) & (fabs(whole) < 0x1p50f);
    return is_far ? whole + floor(divide_lanes(rest, b)) : fabs(whole) <= 0x1p24f ? near : whole;
}

INLINE floatv of_floats(int function, floatv a, floatv b) {
    switch (function) {
        CASE(identity, a)
        CASE(add, a + b)
        CASE(subtract, a - b)
        CASE(multiply, a * b)
        CASE(divide, divide_lanes(a, b))
        CASE(floor_divide, floor_of_quotient(a, b))
        CASE(minimum, ((a < b) | (a != a)) ? a : b)
        CASE(maximum, ((a > b) | (a != a)) ? a : b)
        CASE(squared_difference, (a - b) * (a - b))
        CASE(prelu, a < 0.0f ? a * b : a)
        CASE(prelu_by_sign, AS(int)(a) < 0 ? a * b : a)
        CASE(floor, floor(a))
        CASE(ceil, ceil(a))
        CASE(round, rint(a))
        CASE(sqrt, square_root_lanes(a))
        CASE(rsqrt, divide_lanes((floatv)(1.0f), square_root_lanes(a)))
        CASE(exp, exp(a))
        CASE(logistic, logistic(a))
        CASE(abs, fabs(a))
        CASE(negative, -a)
    default: return rare_functions(function, a, b);
    }
}

INLINE floatv floats_of(longv bits, element_type type, bool flushes) {
    if (type.size == 2) return widen_dtype_float16(CONVERT(ushort)(bits));
    return flushes ? flushed(floats_in(bits)) : floats_in(bits);
}

/* To an integer it truncates and saturates, and a NaN gives the greatest. */
INLINE longv from_floats(floatv x, element_type type) {
    if (type.kind == 'f')
        return type.size == 2 ? CONVERT(long)(narrow_dtype_float16(x)) : bits_of(x);
    if (type.kind == 'b') return CONVERT(long)(-(x != 0.0f));
    const float limit = (float)((ulong)greatest_of(type) + 1);
    const intv fits = x < limit;
    const longv whole = CONVERT(long)(at_least(fits ? x : 0.0f, type.kind == 'i' ? -limit : 0.0f));
    return CONVERT(long)(fits) ? whole : greatest_of(type);
}

KERNEL run(long function, long flushes, float2 float_limits, long2 limits, OUTPUT(int, fault),
           PAIRS) {
    const bool compares = function >= clq_general_equal && function <= clq_general_less_equal;
    const element_type type = TYPE_OF(a), result = TYPE_OF(result);
    FOR_EACH_SEGMENT (seg) {
        const long2 start = ROW_START(seg);
        FOR_EACH_STEP (step, seg) {
            const pair at = PAIR_AT(start, seg, step);
            const longv left = A_ELEMENTS(at), right = B_ELEMENTS(at);
            longv values = 0;
            floatv floats = 0.0f;
            if (type.kind == 'f') {
                const floatv x = floats_of(left, type, flushes),
                             y = floats_of(right, type, flushes);
                if (compares) {
                    values = CONVERT(long)(COMPARISON(function, x, y));
                } else {
                    floats = of_floats((int)function, x, y);
                    floats = at_most(at_least(flushes ? flushed(floats) : floats, float_limits.x),
                                     float_limits.y);
                }
            } else if (compares) {
                values = COMPARISON(function, left, right);
            } else {
                if (fault_buffer && any(right == 0l)) *TENSOR(fault) = 1;
                values = of_integers((int)function, left, right);
                values = WRAPPED(values, type);
                values = values < limits.x ? (longv)(limits.x) : values;
                values = values > limits.y ? (longv)(limits.y) : values;
                if (result.kind == 'f') floats = CONVERT(float)(values);
            }
            if (!compares && (type.kind == 'f' || result.kind == 'f'))
                values = from_floats(floats, result);
            SET_RESULTS(at, result.kind == 'b' ? -(values != 0l) : values);
        }
    }
}
