// Keeps a mapped model from staying resident beside its packed weights.
#pragma once

// If `inside` points into a shared, read-only mapping, takes that mapping's pages out of this process. They
// stay in the system's file cache and come back when read. Any other memory is left alone.
void release_file_pages(const void *inside);
