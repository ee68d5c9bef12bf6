#ifndef CLQ_OPS_TFLITE_OPERATORS_H
#define CLQ_OPS_TFLITE_OPERATORS_H

#define CLQ_TFLITE_OPERATORS(X) \
    X(dynamic_codes) X(dynamic_reals) X(quantize_by_factor) X(requantize_float64)

#endif
