// Runs a float model through TFLite's C API with ablegate, on inputs of all ones, and prints the first
// output.
//
//     cc delegate.c -lablegate -ltensorflowlite_c -o delegate
//     ./delegate model.tflite [key=value]...
#include <ablegate.h>
#include <tensorflow/lite/c/c_api.h>

#include <stdio.h>

static int run(TfLiteInterpreter *interpreter) {
    if (TfLiteInterpreterAllocateTensors(interpreter) != kTfLiteOk) return 1;
    TfLiteTensor *input = TfLiteInterpreterGetInputTensor(interpreter, 0);
    float *x = (float *)TfLiteTensorData(input);
    for (size_t i = 0; i < TfLiteTensorByteSize(input) / sizeof *x; i++) x[i] = 1;

    if (TfLiteInterpreterInvoke(interpreter) != kTfLiteOk) return 1;
    const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    const float *y = (const float *)TfLiteTensorData(output);
    for (size_t i = 0; i < TfLiteTensorByteSize(output) / sizeof *y; i++) printf("%g\n", y[i]);
    return 0;
}

int main(int argc, const char **argv) {
    char error[1024] = "usage: delegate MODEL [key=value]...";
    // ablegate_delegate_create makes the classic kind, which is used in the same way.
    TfLiteDelegate *delegate =
        argc > 1 ? ablegate_opaque_delegate_create(argv + 2, error, sizeof error) : NULL;
    if (!delegate) {
        fprintf(stderr, "%s\n", error);
        return 2;
    }

    TfLiteModel *model = TfLiteModelCreateFromFile(argv[1]);
    TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsAddDelegate(options, delegate);
    TfLiteInterpreter *interpreter = model ? TfLiteInterpreterCreate(model, options) : NULL;
    const int status = interpreter ? run(interpreter) : 1;

    TfLiteInterpreterDelete(interpreter);
    TfLiteInterpreterOptionsDelete(options);
    TfLiteModelDelete(model);
    ablegate_delegate_destroy(delegate);
    return status;
}
