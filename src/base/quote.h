// Writes names, which come from the model and may hold any bytes, between the double quotes of a report.
//
// The command shares this file, and links nothing else of the library's insides.
#pragma once

#include <stdint.h>
#include <stdio.h>

// A byte that is not UTF-8 becomes the replacement character, or with QUOTE_JSON_LATIN_1 that of its number.
typedef enum { QUOTE_JSON, QUOTE_JSON_LATIN_1, QUOTE_DOT } Quoting;

// The length of the UTF-8 character that starts the text, or 0 if it is malformed.
static inline int character_length(const unsigned char *text) {
    static const uint32_t SMALLEST[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*text < 0x80) return 1;
    const int length = *text >= 0xf8 ? 0 : *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : *text >= 0xc0 ? 2 : 0;
    uint32_t code = *text & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    return code < SMALLEST[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : length;
}

static inline void write_escaped(FILE *file, Quoting quoting, const char *name) {
    for (const unsigned char *text = (const unsigned char *)name; *text;) {
        const int length = character_length(text);
        if (!length && quoting != QUOTE_JSON_LATIN_1)
            fputs("\xef\xbf\xbd", file); // the replacement character
        else if (*text == '"' || *text == '\\')
            fprintf(file, "\\%c", *text);
        else if (!length || (*text < ' ' && quoting != QUOTE_DOT))
            fprintf(file, "\\u%04x", *text);
        else if (*text < ' ')
            fputc(' ', file);
        else if (*text == '&' && quoting == QUOTE_DOT)
            fputs("&amp;", file);
        else
            fwrite(text, 1, (size_t)length, file);
        text += length ? length : 1;
    }
}
