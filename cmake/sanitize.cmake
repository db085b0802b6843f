# An instrumented build, for `make sanitize`. `address` also checks for undefined behaviour and guides fuzzers.
set(CMAKE_C_FLAGS_RELEASE "-O1 -gline-tables-only -fno-omit-frame-pointer")
add_compile_definitions(SANITIZED)
string(APPEND CMAKE_C_FLAGS " -fsanitize=${ABLEGATE_SANITIZE}")
if(ABLEGATE_SANITIZE STREQUAL address)
  string(APPEND CMAKE_C_FLAGS " -fsanitize=undefined")
  add_compile_options(-fsanitize=fuzzer-no-link)
  # A kernel's branches would teach a fuzzer little, and watching them or its scopes makes it far slower.
  set(kernel_options -fno-sanitize=fuzzer-no-link -fno-sanitize-address-use-after-scope)
endif()

# The largest kernels take the longest to instrument, which is wasted on a processor that cannot run them.
file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512vl LIMIT_COUNT 1)
if(NOT has_avx512)
  set(idle "$<IN_LIST:$<TARGET_PROPERTY:NAME>,kernels_avx512$<SEMICOLON>kernels_avx512vnni$<SEMICOLON>kernels_amx>")
  list(APPEND kernel_options $<${idle}:-fno-sanitize=all> $<${idle}:-O0>)
endif()
