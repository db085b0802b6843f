#include "arguments.h"

#include "fail.h"

#include <ablegate.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { RUN = 1 << COMMAND_RUN, BENCH = 1 << COMMAND_BENCH, ALL = RUN | BENCH | 1 << COMMAND_INSPECT };
// Flags without a short form have codes past the letters.
enum { SHAPE = 256, SIGNATURE, SEED, JSON, OUTPUT_DIRECTORY, RUNS, SECONDS, PROFILE };

static const struct {
    const char *name, *summary;
} commands[] = {
    [COMMAND_RUN] = {"run", "Runs a .tflite or .litertlm model once and summarises its outputs."},
    [COMMAND_BENCH] = {"bench", "Measures load time, latency and memory."},
    [COMMAND_INSPECT] = {"inspect", "Lists inputs, outputs and operators, and how ablegate runs them."},
};

static const struct {
    const char *name, *value;
    int code, commands;
    const char *help;
} flags[] = {
    {"input", "FILE", 'i', ALL, "the next input: .npy, numbers in text, or raw bytes"},
    {"seed", "N", SEED, ALL, "seeds the inputs when no file is given (default 0)"},
    {"shape", "[INPUT=]DIMS", SHAPE, ALL, "resizes an input, given by name or index: 1,224,224,3"},
    {"signature", "NAME", SIGNATURE, ALL, "picks a signature other than the main graph"},
    {"threads", "N", 't', ALL, "threads to use (default 1)"},
    {"option", "KEY=VALUE", 'o', ALL, "sets an engine option, such as backends=CpuRef"},
    {"output-dir", "DIR", OUTPUT_DIRECTORY, RUN, "writes output_0.npy and so on there"},
    {"runs", "N", RUNS, BENCH, "times exactly this many runs"},
    {"seconds", "S", SECONDS, BENCH, "or runs for this long (default 1)"},
    {"profile", NULL, PROFILE, BENCH, "lists each step's kernel, time and GMAC/s"},
    {"json", NULL, JSON, ALL, "prints JSON"},
    {"help", NULL, 'h', ALL, "prints this text"},
};

static void print_overview(FILE *stream) {
    fputs("Usage: ablegate COMMAND MODEL [FLAG]...\n\n", stream);
    for (size_t i = 0; i < LENGTH(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`ablegate COMMAND --help` lists the flags, and `ablegate --options` the keys for -o.\n"
          "`ablegate --version` prints the version.\n",
          stream);
}

static void print_help(Command command) {
    printf("Usage: ablegate %s MODEL [FLAG]...\n%s\n\n", commands[command].name, commands[command].summary);
    for (size_t i = 0; i < LENGTH(flags); i++) {
        if (!(flags[i].commands >> command & 1)) continue;
        int width = flags[i].code < SHAPE ? printf("  -%c, ", flags[i].code) : printf("      ");
        width += printf("--%s %s", flags[i].name, flags[i].value ? flags[i].value : "");
        printf("%*s%s\n", 29 - width, "", flags[i].help);
    }
    puts("\nThe exit status is 0 on success, 1 on failure, and 2 for a mistake in the command line.");
}

static void print_options(void) {
    for (int i = 0; ablegate_option_at(i); i++) {
        const ablegate_option *option = ablegate_option_at(i);
        printf("%s=%s  (%s)\n    %s\n", option->key, option->default_value, option->values, option->help);
    }
}

// Messages come from `complain` or from getopt.
static _Noreturn void give_up(Command command) {
    fprintf(stderr, "Try `ablegate %s --help`.\n", commands[command].name);
    exit(EXIT_USAGE);
}

static Command parse_command(const char *word) {
    for (size_t i = 0; word && i < LENGTH(commands); i++)
        if (!strcmp(word, commands[i].name)) return (Command)i;
    if (word && !strcmp(word, "--version")) {
        printf("ablegate %s\n", ablegate_version());
        exit(EXIT_SUCCESS);
    }
    if (word && !strcmp(word, "--options")) {
        print_options();
        exit(EXIT_SUCCESS);
    }
    const bool asked = word && (!strcmp(word, "--help") || !strcmp(word, "-h"));
    if (word && !asked) complain("'%s' is not a command", word);
    print_overview(asked ? stdout : stderr);
    exit(asked ? EXIT_SUCCESS : EXIT_USAGE);
}

static bool parse_whole(const char *flag, const char *text, uint64_t low, uint64_t high, uint64_t *value) {
    errno = 0;
    *value = strtoull(text, NULL, 10);
    return (*text && !text[strspn(text, "0123456789")] && !errno && *value >= low && *value <= high) ||
           FAIL("--%s takes a whole number from %ju to %ju, not '%s'", flag, (uintmax_t)low, (uintmax_t)high,
                text);
}

static void append(Strings *list, const char *item) {
    list->items = reallocate(list->items, (size_t)list->count + 2, sizeof *list->items);
    list->items[list->count++] = item;
    list->items[list->count] = NULL;
}

static bool apply_flag(Arguments *arguments, int code, const char *value) {
    static char threads[32];
    uint64_t number = 0;
    char *end;
    switch (code) {
    case 'i': append(&arguments->inputs, value); return true;
    case 'o': append(&arguments->options, value); return true;
    case SHAPE: append(&arguments->shapes, value); return true;
    case SIGNATURE: arguments->signature = value; return true;
    case OUTPUT_DIRECTORY: arguments->output_directory = value; return true;
    case JSON: arguments->json = true; return true;
    case PROFILE: arguments->profile = true; return true;
    case SEED: return parse_whole("seed", value, 0, UINT64_MAX, &arguments->seed);
    case 't':
        if (!parse_whole("threads", value, 1, 256, &number)) return false;
        snprintf(threads, sizeof threads, "number-of-threads=%d", (int)number);
        append(&arguments->options, threads);
        return true;
    case RUNS:
        if (!parse_whole("runs", value, 1, 100000000, &number)) return false;
        arguments->runs = (int)number;
        return true;
    case SECONDS:
        arguments->seconds = strtod(value, &end);
        return (!*end && arguments->seconds > 0 && arguments->seconds <= 86400) ||
               FAIL("--seconds takes a number above 0, up to 86400, not '%s'", value);
    case 'h': print_help(arguments->command); exit(EXIT_SUCCESS);
    default: return false;
    }
}

Arguments arguments_parse(int count, char **words) {
    Arguments arguments = {.command = parse_command(count > 1 ? words[1] : NULL), .seconds = 1};
    struct option accepted[LENGTH(flags) + 1] = {0}, *next = accepted;
    for (size_t i = 0; i < LENGTH(flags); i++)
        if (flags[i].commands >> arguments.command & 1)
            *next++ = (struct option){flags[i].name, flags[i].value != NULL, NULL, flags[i].code};

    // getopt starts its messages with the first word it is given.
    count--;
    *++words = "ablegate";
    for (int code; (code = getopt_long(count, words, "i:o:t:h", accepted, NULL)) != -1;)
        if (!apply_flag(&arguments, code, optarg)) give_up(arguments.command);
    if (count - optind != 1) {
        complain("expected one model, but got %d", count - optind);
        give_up(arguments.command);
    }
    arguments.model = words[optind];
    return arguments;
}

void arguments_free(Arguments *arguments) {
    free(arguments->inputs.items);
    free(arguments->shapes.items);
    free(arguments->options.items);
}
