#include "text.h"

#include "fail.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
// Quotes and brackets count as separators, so that quoted CSV and printed lists read as they are.
#define SEPARATORS " \t\r\n,;\"[]"

static size_t mark_length(const char *bytes, size_t size) {
    const size_t length = strlen(BYTE_ORDER_MARK);
    return size >= length && !memcmp(bytes, BYTE_ORDER_MARK, length) ? length : 0;
}

bool looks_like_text(const char *bytes, size_t size) {
    for (size_t i = mark_length(bytes, size); i < size; i++)
        if (!isprint((unsigned char)bytes[i]) && !isspace((unsigned char)bytes[i])) return false;
    return true;
}

// Passes over separators and comments. Those start with "# ", unlike a spreadsheet's #N/A.
static const char *next_word(const char *text) {
    text += strspn(text, SEPARATORS);
    while (text[0] == '#' && strchr(" \t\r\n", text[1])) {
        text += strcspn(text, "\r\n");
        text += strspn(text, SEPARATORS);
    }
    return text;
}

static size_t line_number(const char *text, const char *position) {
    size_t line = 1;
    for (; text < position; text++) line += *text == '\n' || (*text == '\r' && text[1] != '\n');
    return line;
}

static bool parse_word(const char *word, size_t length, Number *value) {
    char *end;
    *value = strtold(word, &end);
    if (end == word + length) return true;
    *value = length == 4 && !strncasecmp(word, "true", length);
    return *value || (length == 5 && !strncasecmp(word, "false", length));
}

static const char *likely_cause(const char *text, bool too_many) {
    if (too_many && strchr(text, ',') && strpbrk(text, ";\t\""))
        return " (every comma separates two numbers: write 1.5, not 1,5)";
    return !too_many && (strstr(text, ",,") || strstr(text, ";;")) ? " (it has an empty cell)" : "";
}

bool text_parse(const char *path, const char *text, size_t size, const ablegate_tensor *tensor, void *data) {
    if (strlen(text) != size) return FAIL("%s is not UTF-8 text; save it as UTF-8", path);
    const Element element = element_of(tensor);
    const size_t expected = element_count(tensor);
    size_t count = 0;
    for (const char *word = next_word(text + mark_length(text, size)); *word; count++) {
        const size_t length = strcspn(word, SEPARATORS);
        const int shown = length < 40 ? (int)length : 40;
        Number value;
        if (!parse_word(word, length, &value))
            return FAIL("%s, line %zu: '%.*s' is not a number (start a heading with '# ')", path,
                        line_number(text, word), shown, word);
        if (count < expected && !element_set(element, data, count, value))
            return FAIL("%s, line %zu: %.*s does not fit input '%s', which is %s", path,
                        line_number(text, word), shown, word, tensor->name, tensor_label(tensor).text);
        word = next_word(word + length);
    }
    return count == expected ||
           FAIL("%s holds %zu numbers, but input '%s' is %s and needs %zu%s", path, count, tensor->name,
                tensor_label(tensor).text, expected, likely_cause(text, count > expected));
}
