#include "json.h"

#include "base/quote.h"

#include <math.h>
#include <stdio.h>

static int depth;
static bool follows_item;

static void write_quoted(const char *text) {
    putchar('"');
    write_escaped(stdout, QUOTE_JSON_LATIN_1, text);
    putchar('"');
}

static void begin_item(const char *key) {
    if (follows_item) fputs(", ", stdout);
    if (key) printf("\"%s\": ", key);
    follows_item = true;
}

void json_open(const char *key, char bracket) {
    begin_item(key);
    putchar(bracket);
    follows_item = false;
    depth++;
}

void json_close(char bracket) {
    putchar(bracket);
    follows_item = true;
    if (--depth == 0) putchar('\n');
}

void json_string(const char *key, const char *text) {
    begin_item(key);
    if (text)
        write_quoted(text);
    else
        fputs("null", stdout);
}

void json_number(const char *key, Number value) {
    begin_item(key);
    if (!isfinite(value))
        fputs("null", stdout);
    else
        printf(value == floorl(value) ? "%.19Lg" : "%.9Lg", value);
}
