#include "commands.h"
#include "fail.h"
#include "inputs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **words) {
    static bool (*const commands[])(const Arguments *, Loaded *) = {
        [COMMAND_RUN] = command_run, [COMMAND_BENCH] = command_bench, [COMMAND_INSPECT] = command_inspect};
    Arguments arguments = arguments_parse(count, words);
    Loaded loaded = {0};
    const bool done = commands[arguments.command](&arguments, &loaded) &&
                      ((!fflush(stdout) && !ferror(stdout)) || FAIL("cannot print: %s", strerror(errno)));
    if (loaded.session) inputs_free(loaded.session);
    ablegate_session_destroy(loaded.session);
    ablegate_model_close(loaded.model);
    arguments_free(&arguments);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
