// The operator table: all that the importer knows about each TFLite operator.
#pragma once

#include "graph/shape/rules.h"
#include "tflite/view.h"

// A form is a type, with or without quantisation. A row allows a set of them.
#define PLAIN(type) (1U << (type))
#define QUANTISED(type) (1U << (16 + (type)))

typedef enum {
    OPTION_END,
    OPTION_WORD,    // an int32 or a float
    OPTION_FLAG,    // a bool
    OPTION_ENUM,    // a byte in the file and an int in the host
    OPTION_ENUM_UP, // the same, where the host counts from 1
    OPTION_LIST,    // in the host, eight int32 and then their count
} OptionKind;

// Where one option is found.
typedef struct {
    uint8_t kind;
    uint8_t host_offset; // in the host's parameter struct
    uint8_t field;       // in the file's options table
    uint8_t fallback;    // for a file that leaves it out
    uint8_t since;       // older versions of the operator lack it, and so may the host's struct
    uint16_t setting;    // offset in Settings
} Option;

typedef struct Operation Operation;

typedef struct {
    const char *name;
    int version; // the newest that has been reviewed; 0 for a custom operator

    // A letter for each input, then '>', then one for each output. '*' repeats the letter before it.
    //   x  data, in one of the row's forms, the same throughout     y  data in any of the row's forms
    //   v  like x, but optional                                     r  like x, and decides the shape
    //   w  weights                                                  b  an optional bias
    //   i  indices                                                  j  indices that the node takes first
    //   s  a shape operand                                          o  an optional shape operand
    //   m  a tensor of which only the shape matters                 a  anything that `lower` accepts
    //   c  bool                                                     f  float32
    //   p  like s, or int8 or bool
    const char *signature;
    uint32_t forms;

    Op op;
    int kind; // the Function or Reduction, where the operation has one
    ShapeRule rule;
    const Option *options;
    // Adds the nodes. Without it there is one, with the row's operation and the operator's tensors.
    bool (*lower)(Operation *operation);
} Operator;

extern const Operator OPERATORS[];
extern const int OPERATOR_COUNT;

// NULL if the operator is never imported.
const Operator *find_operator(const NodeView *node);
// Whether the operator moves elements without looking at them.
bool only_moves(const Operator *row);
bool read_options(const SubgraphView *view, const NodeView *node, const Operator *row, Settings *settings,
                  Error *error);
