// Prints the table of docs/options.md.
#include "base/options.h"

#include <stdio.h>

int main(void) {
    puts("| Key | Values | Default | Effect |\n|---|---|---|---|");
    OptionHelp option;
    for (int i = 0; options_help(i, &option); i++)
        printf("| `%s` | %s | %s | %s |\n", option.key, option.values, option.fallback, option.help);
    return 0;
}
