// Numbers in text.
#pragma once

#include "element.h"

// Whether the bytes could be text, as raw tensor data hardly ever could.
bool looks_like_text(const char *bytes, size_t size);

// Fills `data` with exactly the tensor's count of numbers. text[size] must be 0; `path` is for messages.
bool text_parse(const char *path, const char *text, size_t size, const ablegate_tensor *tensor, void *data);
