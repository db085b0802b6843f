// Runs a float model with one input and one output through LiteRT's CompiledModel with ablegate, on an input
// of all ones, and prints the output.
//
//     cc compiled_model.c -lLiteRt -o compiled_model
//     ./compiled_model $(pkg-config --variable=acceleratordir ablegate) model.tflite [key=value]
#include <litert/c/internal/litert_accelerator.h>
#include <litert/c/litert_compiled_model.h>
#include <litert/c/litert_environment.h>
#include <litert/c/litert_model.h>
#include <litert/c/litert_opaque_options.h>
#include <litert/c/litert_options.h>
#include <litert/c/litert_tensor_buffer.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) ((call) == kLiteRtStatusOk ? (void)0 : fail(#call " failed"))

static void fail(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    exit(EXIT_FAILURE);
}

// LiteRT passes over an accelerator that it cannot load or whose version it does not know, and runs XNNPACK.
static bool has_ablegate(LiteRtEnvironment environment) {
    LiteRtAccelerator accelerator;
    const char *name;
    for (size_t i = 0; LiteRtGetAccelerator(environment, i, &accelerator) == kLiteRtStatusOk; i++)
        if (LiteRtGetAcceleratorName(accelerator, &name) == kLiteRtStatusOk && !strcmp(name, "ablegate"))
            return true;
    return false;
}

static LiteRtTensorBuffer new_buffer(LiteRtEnvironment environment, LiteRtTensor tensor,
                                     LiteRtTensorBufferRequirements requirements) {
    LiteRtRankedTensorType type;
    LiteRtTensorBuffer buffer;
    CHECK(LiteRtGetRankedTensorType(tensor, &type));
    CHECK(LiteRtCreateManagedTensorBufferFromRequirements(environment, &type, requirements, &buffer));
    return buffer;
}

static float *lock(LiteRtTensorBuffer buffer, size_t *count) {
    void *data;
    CHECK(LiteRtGetTensorBufferPackedSize(buffer, count));
    CHECK(LiteRtLockTensorBuffer(buffer, &data, kLiteRtTensorBufferLockModeReadWrite));
    *count /= sizeof(float);
    return (float *)data;
}

// Nothing here is particular to ablegate.
static void run(LiteRtEnvironment environment, LiteRtModel model, LiteRtCompiledModel compiled) {
    LiteRtSignature signature;
    LiteRtTensor tensor;
    LiteRtTensorBufferRequirements requirements;
    CHECK(LiteRtGetModelSignature(model, 0, &signature));
    CHECK(LiteRtGetSignatureInputTensorByIndex(signature, 0, &tensor));
    CHECK(LiteRtGetCompiledModelInputBufferRequirements(compiled, 0, 0, &requirements));
    LiteRtTensorBuffer input = new_buffer(environment, tensor, requirements);
    CHECK(LiteRtGetSignatureOutputTensorByIndex(signature, 0, &tensor));
    CHECK(LiteRtGetCompiledModelOutputBufferRequirements(compiled, 0, 0, &requirements));
    LiteRtTensorBuffer output = new_buffer(environment, tensor, requirements);

    size_t count;
    float *x = lock(input, &count);
    for (size_t i = 0; i < count; i++) x[i] = 1;
    CHECK(LiteRtUnlockTensorBuffer(input));
    CHECK(LiteRtRunCompiledModel(compiled, 0, 1, &input, 1, &output));
    const float *y = lock(output, &count);
    for (size_t i = 0; i < count; i++) printf("%g\n", y[i]);
    CHECK(LiteRtUnlockTensorBuffer(output));

    LiteRtDestroyTensorBuffer(input);
    LiteRtDestroyTensorBuffer(output);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) fail("usage: compiled_model FOLDER MODEL [key=value]");
    const LiteRtEnvOption folder = {kLiteRtEnvOptionTagRuntimeLibraryDir,
                                    {.type = kLiteRtAnyTypeString, .str_value = argv[1]}};
    LiteRtEnvironment environment;
    CHECK(LiteRtCreateEnvironment(1, &folder, &environment));
    if (!has_ablegate(environment))
        fail("LiteRT did not load ablegate; check the folder, or use an Interpreter");

    LiteRtOptions options;
    CHECK(LiteRtCreateOptions(&options));
    CHECK(LiteRtSetOptionsHardwareAccelerators(options, kLiteRtHwAcceleratorCpu));
    if (argc == 4) { // ablegate's own options, one to a line
        LiteRtOpaqueOptions payload;
        CHECK(LiteRtCreateOpaqueOptions("ablegate", strdup(argv[3]), free, &payload));
        CHECK(LiteRtAddOpaqueOptions(options, payload));
    }

    LiteRtModel model;
    LiteRtCompiledModel compiled;
    CHECK(LiteRtCreateModelFromFile(environment, argv[2], &model));
    CHECK(LiteRtCreateCompiledModel(environment, model, options, &compiled));
    run(environment, model, compiled);

    LiteRtDestroyCompiledModel(compiled);
    LiteRtDestroyModel(model);
    LiteRtDestroyOptions(options);
    LiteRtDestroyEnvironment(environment);
    return EXIT_SUCCESS;
}
