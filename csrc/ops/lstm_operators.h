#ifndef CLQ_OPS_LSTM_OPERATORS_H
#define CLQ_OPS_LSTM_OPERATORS_H

#include "ops/tflite_operators.h"

#define CLQ_LSTM_OPERATORS(X) X(lstm) CLQ_TFLITE_OPERATORS(X)

#endif
