// Prints the table of docs/options.md.
#include "ablegate.h"

#include <stdio.h>

int main(void) {
    puts("| Key | Values | Default | Effect |\n|---|---|---|---|");
    for (int i = 0; ablegate_option_at(i); i++) {
        const ablegate_option *option = ablegate_option_at(i);
        printf("| `%s` | %s | %s | %s |\n", option->key, option->values, option->default_value, option->help);
    }
    return 0;
}
