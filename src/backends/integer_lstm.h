// The integer LSTM, which CpuRef and CpuAcc share but for its matrix products.
#pragma once

#include "graph/lstm.h"

enum { LSTM_PADDING = 64 }; // `levels` and `sums` have room for a multiple of this many elements

// The matrix that is the node's input number `input`, times a vector.
typedef void LstmMultiply(const void *context, int input, const int16_t *levels, int32_t *sums);
LstmMultiply lstm_multiply_plainly; // its context is the node

size_t integer_lstm_scratch(const Node *node);
void run_integer_lstm(const Node *node, void *scratch, LstmMultiply *multiply, const void *context);
