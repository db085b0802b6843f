// Writes one JSON document on standard output. `key` is NULL for the document and for the items of a list.
#pragma once

#include "element.h"

void json_open(const char *key, char bracket);
void json_close(char bracket);
// A NULL text, and a number that is not finite, are written as null.
void json_string(const char *key, const char *text);
void json_number(const char *key, Number value);
