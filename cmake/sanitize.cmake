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

# Kernels that this processor cannot run are left out.
file(STRINGS /proc/cpuinfo features REGEX "^flags" LIMIT_COUNT 1)
if(NOT features MATCHES avx512vl)
  list(APPEND unwanted_sets avx512 avx512vnni amx)
endif()
if(NOT features MATCHES avx_vnni)
  list(APPEND unwanted_sets avxvnni)
endif()
