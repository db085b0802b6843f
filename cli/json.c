#include "json.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static int depth;
static bool follows_item;

// The length of the well-formed UTF-8 sequence of two or more bytes at `text`, or 0.
static int sequence_length(const unsigned char *text) {
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (*text < 0xC0 || *text > 0xF4) return 0;
    const int length = *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : 4;
    uint32_t code = *text & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if (text[i] >> 6 != 2) return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    return code >= smallest[length] && code <= 0x10FFFF && code >> 11 != 0xD800 >> 11 ? length : 0;
}

// Names come from the model and may hold any bytes.
static void write_quoted(const char *text) {
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        const int length = sequence_length(at);
        if (length)
            fwrite(at, 1, (size_t)length, stdout);
        else if (*at < ' ' || *at > '~' || strchr("\"\\", *at))
            printf("\\u%04x", *at);
        else
            putchar(*at);
        at += length ? length : 1;
    }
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
