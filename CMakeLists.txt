cmake_minimum_required(VERSION 3.18)
project(ablegate VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "A faster delegate and inference engine for TensorFlow Lite and LiteRT models")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Threads REQUIRED)
set(system_libraries m Threads::Threads ${CMAKE_DL_LIBS})

option(ABLEGATE_WERROR "Treat warnings as errors" ON)
option(BUILD_TESTING "Build the C tests and the development tools" ON)
option(ABLEGATE_SIMDE "For tests, also build emulated/, in which AVX-512, VNNI and AMX run on AVX2" OFF)
set(ABLEGATE_SANITIZE "" CACHE STRING "Instrument the build, with Clang: address or thread")

# Without contraction a multiply and an add round the same way on every target; kernels ask for FMA by name.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -ffp-contract=off -fno-math-errno)
add_compile_options($<$<BOOL:${ABLEGATE_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE ABLEGATE_VERSION="${PROJECT_VERSION}")
include_directories(src include)
if(ABLEGATE_SANITIZE)
  include(cmake/sanitize.cmake)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/backends/cpu/kernels/")
# Plain loops, which count on the compiler to vectorise them. Clang does at -O2. GCC's -O3 would also vectorise
# and unroll each loop's remainder, which doubles the code.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set(vectorise -ftree-vectorize -fvect-cost-model=dynamic -funswitch-loops --param=vect-epilogues-nomask=0)
endif()
file(GLOB plain_loops src/backends/ref/*.c src/backends/scalar.c src/backends/fixed_point.c
     src/backends/integer_lstm.c)
set_source_files_properties(${plain_loops} PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;${vectorise}")
# The library runs on its host's threads, whose stacks may be as small as 32 KB. Sanitizers inflate frames.
set(small_frames $<$<NOT:$<BOOL:${ABLEGATE_SANITIZE}>>:-Wframe-larger-than=4096>)
add_library(core OBJECT ${sources})
target_compile_options(core PRIVATE ${small_frames})
set(objects $<TARGET_OBJECTS:core>)
include(src/backends/cpu/kernels/kernels.cmake)
include(src/backends/opencl/kernels/kernels.cmake)

include(cmake/libraries.cmake)

# Linked statically, the command is one file to copy to a board, and can reach only the public API.
file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(command ${command_sources})
set_target_properties(command PROPERTIES OUTPUT_NAME ablegate)
target_link_libraries(command PRIVATE ablegate_static)

include(cmake/install.cmake)
if(BUILD_TESTING)
  include(cmake/programs.cmake)
endif()
if(ABLEGATE_SIMDE)
  include(cmake/emulated.cmake)
endif()
