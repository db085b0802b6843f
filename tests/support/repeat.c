// The ablegate command, run once for each line of standard input, whose words are separated by tabs. A line
// "exit STATUS" follows each. In one process an emulator translates the library only once.
#include "base/maths.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

int __real_main(int count, char **words);

int __wrap_main(void) {
    for (char line[1 << 16]; fgets(line, sizeof line, stdin);) {
        char *words[256] = {"ablegate"};
        int count = 1;
        for (char *word = strtok(line, "\t\n"); word && count < COUNT_OF(words) - 1;
             word = strtok(NULL, "\t\n"))
            words[count++] = word;
        optind = 0; // getopt starts afresh
        printf("exit %d\n", __real_main(count, words));
        fflush(stdout);
    }
    return 0;
}
