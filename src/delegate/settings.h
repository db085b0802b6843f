// Options from TFLiteSettings, the FlatBuffers table that a stable delegate is created from.
#pragma once

#include "base/options.h"

// `settings` points at the table itself, and may be NULL.
bool options_from_settings(Options *options, const void *settings, Error *error);
