// LiteRT-LM's .litertlm container, which holds a language model beside its tokenizer and settings.
//
//     0   "LITERTLM"
//     8   the version: major, minor and patch, 32 bits each
//     24  where the header ends, 64 bits
//     32  the header, a FlatBuffer that lists the sections
//     ... the sections, each starting at a multiple of 16 KB
#pragma once

#include "base/memory.h"

#include <stdint.h>

typedef struct {
    int kind;
    const char *model_type; // never NULL
    const uint8_t *bytes;
    size_t size;
} Section;

typedef struct {
    Section *sections;
    int count;
    const Section *model; // the .tflite file that prefills and decodes
} Container;

bool is_container(const uint8_t *bytes, size_t size);
// The result points into the bytes, which are aligned to 4, and into the arena.
bool container_read(Container *container, const uint8_t *bytes, size_t size, Arena *arena, Error *error);
