#include "base/cache_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char NOT_REGULAR[] = "it is not a regular file", A_MODEL[] = "it is a model";

static bool has_text(Span span, size_t at, const char *text) {
    return span.size >= at + strlen(text) && !memcmp(span.start + at, text, strlen(text));
}

static const char *find_parts(CacheFile *file) {
    const Span whole = file->whole;
    WeightsStart start = {.size = 0};
    if (has_text(whole, 0, WEIGHTS_FAMILY)) {
        if (whole.size >= sizeof start) memcpy(&start, whole.start, sizeof start);
        if (start.size < sizeof start || start.size > whole.size) return "it is truncated or damaged";
    } else if (!has_text(whole, 0, RECORDS_FAMILY)) {
        return has_text(whole, 4, "TFL3") ? A_MODEL : "it is not in ablegate's format";
    }
    file->parts[CACHE_WEIGHTS] = (Span){whole.start, start.size};
    file->parts[CACHE_RECORDS] = (Span){whole.start + start.size, whole.size - start.size};
    return NULL;
}

static const char *map_descriptor(CacheFile *file, int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status)) return strerror(errno);
    if (!S_ISREG(status.st_mode)) return NOT_REGULAR;
    const size_t size = (size_t)status.st_size;
    const char *start = size ? mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0) : NULL;
    if (start == MAP_FAILED) return strerror(errno);
    file->whole = (Span){start, size};
    return find_parts(file);
}

const char *cache_file_map(CacheFile *file, const char *path, bool may_be_absent) {
    *file = (CacheFile){0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a pipe would wait for a writer
    if (descriptor < 0) return errno == ENOENT && may_be_absent ? NULL : strerror(errno);
    const char *fault = map_descriptor(file, descriptor);
    close(descriptor);
    return fault;
}

void cache_file_unmap(CacheFile *file) {
    if (file->whole.size) munmap((void *)file->whole.start, file->whole.size);
    *file = (CacheFile){0};
}

typedef struct {
    CachePart part;
    void (*write)(const void *context, FILE *file);
    const void *context;
    CacheFile old;
} Contents;

static bool write_contents(const Contents *contents, FILE *file) {
    for (CachePart part = 0; part < CACHE_PARTS; part++) {
        const Span kept = contents->old.parts[part];
        if (part == contents->part)
            contents->write(contents->context, file);
        else if (kept.size)
            fwrite(kept.start, kept.size, 1, file);
    }
    return !fflush(file) && !ferror(file) && !fsync(fileno(file));
}

// Each writer has a draft of its own, and renames it when it is whole.
static const char *write_and_rename(const Contents *contents, const char *path) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char *draft = NULL;
    if (asprintf(&draft, "%s.%d.%ld.%p", path, (int)getpid(), now.tv_nsec, (const void *)contents) < 0)
        return strerror(ENOMEM);
    FILE *file = fopen(draft, "wbxe");
    const char *fault = file && write_contents(contents, file) ? NULL : strerror(errno);
    if (file && fclose(file) && !fault) fault = strerror(errno);
    if (!fault && rename(draft, path)) fault = strerror(errno);
    if (file && fault) unlink(draft);
    free(draft);
    return fault;
}

// Writing past this limit would raise SIGXFSZ in the host.
static bool is_over_limit(size_t size) {
    struct rlimit limit;
    return !getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur;
}

const char *cache_file_replace(const char *path, CachePart part, size_t size,
                               void (*write)(const void *context, FILE *file), const void *context) {
    Contents contents = {part, write, .context = context};
    const char *fault = cache_file_map(&contents.old, path, true);
    if (fault != NOT_REGULAR && fault != A_MODEL) {
        char *target = realpath(path, NULL); // so that a link stays one
        fault = is_over_limit(size + contents.old.parts[!part].size)
                    ? strerror(EFBIG)
                    : write_and_rename(&contents, target ? target : path);
        free(target);
    }
    cache_file_unmap(&contents.old);
    return fault;
}
