// Runs a model that has one float32 input, with no TensorFlow Lite, and prints its first output's best index.
//
//     cc standalone.c $(pkg-config --cflags --libs ablegate) -o standalone && ./standalone model.tflite
#include <ablegate.h>
#include <stdio.h>
#include <stdlib.h>

static const char *classify(ablegate_session *session) {
    const ablegate_tensor *input = ablegate_input(session, 0), *output = ablegate_output(session, 0);
    if (!input || !output || input->type != ABLEGATE_FLOAT32 || output->type != ABLEGATE_FLOAT32)
        return "this example takes only float32 models";
    float *pixels = malloc(input->bytes);
    if (!pixels) return "out of memory";
    for (size_t i = 0; i < input->bytes / sizeof *pixels; i++) pixels[i] = 0.5F;

    const bool ran = ablegate_bind_input(session, 0, pixels, input->bytes) && ablegate_run(session);
    free(pixels);
    if (!ran) return ablegate_last_error(session);

    const float *scores = output->data;
    size_t best = 0;
    for (size_t i = 1; i < output->bytes / sizeof *scores; i++)
        if (scores[i] > scores[best]) best = i;
    printf("best index: %zu\n", best);
    return NULL;
}

int main(int argc, char **argv) {
    char error[1024] = "usage: standalone MODEL";
    const char *options[] = {"number-of-threads=2", NULL};
    ablegate_model *model = argc == 2 ? ablegate_model_open(argv[1], options, error, sizeof error) : NULL;
    ablegate_session *session = model ? ablegate_session_create(model, NULL, error, sizeof error) : NULL;
    const char *failure = session ? classify(session) : error;
    if (failure) fprintf(stderr, "%s\n", failure);
    ablegate_session_destroy(session);
    ablegate_model_close(model);
    return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}
