# An instrumented build, for `make sanitize`. `address` also checks for undefined behaviour and guides fuzzers.
set(CMAKE_C_FLAGS_RELEASE "-O1 -gline-tables-only -fno-omit-frame-pointer")
add_compile_definitions(SANITIZED)
string(APPEND CMAKE_C_FLAGS " -fsanitize=${ABLEGATE_SANITIZE}")
if(ABLEGATE_SANITIZE STREQUAL address)
  string(APPEND CMAKE_C_FLAGS " -fsanitize=undefined")
  add_compile_options(-fsanitize=fuzzer-no-link)
  # Kernels are checked for addresses alone, as the rest multiplies their time to compile and to run.
  set(kernel_options -fno-sanitize=undefined,fuzzer-no-link -fno-sanitize-address-use-after-scope)
endif()
