// Prints the operator table as Markdown, for docs/operators.md.
#include "base/maths.h"
#include "tflite/operators.h"

#include <stdio.h>

static void print_forms(const Operator *row) {
    static const Type ORDER[] = {TYPE_F32, TYPE_F16, TYPE_I4,  TYPE_I8,  TYPE_U8,  TYPE_I16, TYPE_U16,
                                 TYPE_I32, TYPE_U32, TYPE_I64, TYPE_U64, TYPE_C64, TYPE_BOOL};
    if (only_moves(row)) {
        printf("any");
        return;
    }
    const char *separator = "";
    for (int i = 0; i < COUNT_OF(ORDER); i++) {
        const Type type = ORDER[i];
        const bool plain = row->forms & PLAIN(type), quantised = row->forms & QUANTISED(type);
        if (!plain && !quantised) continue;
        printf("%s%s%s", separator, type_name(type), plain && type >= TYPE_I4 && type <= TYPE_I16 ? "†" : "");
        separator = ", ";
    }
}

static void print_shape_operands(const Operator *row) {
    const char *separator = " ";
    for (int i = 0; i < MAX_ROLES; i++) {
        if (!decides_shape(row->inputs[i])) continue;
        printf("%s%d", separator, i);
        separator = ", ";
    }
}

int main(void) {
    printf("| Operator | Up to version | Types | Shape operands |\n|---|---|---|---|\n");
    for (const Operator *row = OPERATORS; row < OPERATORS + OPERATOR_COUNT; row++) {
        if (row->version)
            printf("| %s | %d | ", row->name, row->version);
        else
            printf("| %s | custom | ", row->name);
        print_forms(row);
        printf(" |");
        print_shape_operands(row);
        printf(" |\n");
    }
    return 0;
}
