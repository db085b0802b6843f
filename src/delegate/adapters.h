// The two kinds of delegate. Each `create` returns the user's handle, which holds one reference to its
// Delegate.
#pragma once

#include "delegate/delegate.h"

// Reads the host's structures directly.
TfLiteDelegate *classic_create(const Options *options, Error *error);
// NULL if the handle is not a classic one.
Delegate *classic_delegate(const TfLiteDelegate *handle);

// Reaches the host through its exported TfLiteOpaque* functions alone.
TfLiteDelegate *opaque_create(const Options *options, Error *error);
Delegate *opaque_delegate(const TfLiteDelegate *handle);
