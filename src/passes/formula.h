// A little algebra, for recognising normalisations however a converter has spelt them.
//
// A formula is a polynomial in a tensor x, the mean and the mean square of each of its groups, and one
// reciprocal root. In those terms mean((x - mean)^2) and mean(x^2) - mean^2 are the same formula.
//
// x is seen as [images, pixels, groups, members], and a group has its members in all pixels of an image. A
// layer norm has an image for each row, with one pixel and one group. An instance norm has one member.
#pragma once

#include "graph/graph.h"

typedef enum { SYMBOL_X, SYMBOL_MEAN, SYMBOL_MEAN_SQUARE, SYMBOL_INVERSE_ROOT, SYMBOL_COUNT } Symbol;

typedef struct {
    int power[SYMBOL_COUNT];
    Tensor *vector; // a constant with a value for each channel (a member of a group), or NULL
    double coefficient;
} Term;

enum { MAX_TERMS = 4 };

typedef struct {
    int count; // of terms, all unlike; negative if the value is not a formula
    Term terms[MAX_TERMS];
} Formula;

enum { IMAGES, PIXELS, GROUPS, MEMBERS, NORM_AXES };

// Which element of a tensor goes with each element of x. The stride is 0 along an axis of size 1.
typedef struct {
    int64_t stride[NORM_AXES];
} Places;

// What the symbols stand for. `root` is a square root or the reciprocal of one.
typedef struct {
    const Tensor *x, *root;
    int root_power; // of SYMBOL_INVERSE_ROOT in it: 1 or -1
    int64_t size[NORM_AXES];
    Places reduced; // in what the reductions read, which may be a transpose of x
    Places in_root;
} Symbols;

// Those of a dense tensor that has only the axes whose bits are set.
enum { EACH_ELEMENT = 15, EACH_GROUP = 1 << IMAGES | 1 << GROUPS, EACH_CHANNEL = 1 << GROUPS | 1 << MEMBERS };
Places dense_places(const Symbols *symbols, unsigned axes);
// Turns places in the copy's output into those in its input, or fails.
bool trace_places(const Symbols *symbols, Places *places, const StridedCopy *copy);

Formula formula_of(const Symbols *symbols, Tensor *tensor, Places places);

// Removes a term with these powers and returns it; its coefficient is 0 if there was none.
Term formula_take(Formula *formula, Term like);
// Whether the formula is the variance of x, or its mean square, plus a constant.
bool formula_is_spread(Formula formula, Norm *norm, double *constant);
