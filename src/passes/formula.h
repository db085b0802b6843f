// A little algebra, for recognising normalisations however a converter has spelt them.
//
// A formula is a polynomial in a tensor x, the mean and the mean square of each of its rows, and one
// reciprocal root. In those terms mean((x - mean)^2) and mean(x^2) - mean^2 are the same formula.
#pragma once

#include "graph/graph.h"

typedef enum { SYMBOL_X, SYMBOL_MEAN, SYMBOL_MEAN_SQUARE, SYMBOL_INVERSE_ROOT, SYMBOL_COUNT } Symbol;

typedef struct {
    int power[SYMBOL_COUNT];
    Tensor *vector; // a constant with a value for each column, or NULL
    double coefficient;
} Term;

enum { MAX_TERMS = 4 };

typedef struct {
    int count; // of terms, all unlike; negative if the value is not a formula
    Term terms[MAX_TERMS];
} Formula;

// What the symbols stand for. `root` is a square root or the reciprocal of one.
typedef struct {
    const Tensor *x, *root;
    int root_power;  // of SYMBOL_INVERSE_ROOT in it: 1 or -1
    bool transposed; // what is said of the rows of x holds for its columns
} Symbols;

Formula formula_of(const Symbols *symbols, Tensor *tensor);

// Removes a term with these powers and returns it; its coefficient is 0 if there was none.
Term formula_take(Formula *formula, Term like);
// Whether the formula is the variance of x, or its mean square, plus a constant.
bool formula_is_spread(Formula formula, Norm *norm, double *constant);
