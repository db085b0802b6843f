# Compiles the kernel sources once for each instruction set, over that set's vector header. An extension has only
# the files of micro/, which each say what sets they are for. machine.c lists the same sets.
include(CheckCSourceCompiles)
include(CheckSymbolExists)
set(micro ${CMAKE_CURRENT_LIST_DIR}/micro)
file(GLOB extension CONFIGURE_DEPENDS ${micro}/*.c)
file(GLOB_RECURSE full_set CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)

function(add_kernels target isa kind header)
  add_library(${target} OBJECT ${${kind}})
  target_compile_definitions(${target} PRIVATE ISA=${isa} VECTOR_HEADER="${header}")
  target_compile_options(${target} PRIVATE ${ARGN} ${kernel_options})
endfunction()

# A set is left out if the compiler or the assembler is too old for its `probe`, a file of micro/.
function(add_instruction_set isa kind header probe)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(CMAKE_REQUIRED_INCLUDES ${PROJECT_SOURCE_DIR}/src)
  set(CMAKE_REQUIRED_DEFINITIONS -DISA=${isa} -O0 -Werror=implicit-function-declaration ${ARGN})
  if(isa IN_LIST unwanted_sets)
    set(built_sets ${built_sets} BUILT_${isa}=0 PARENT_SCOPE)
    return()
  endif()
  check_c_source_compiles("#define VECTOR_HEADER \"${header}\"\n#include \"${micro}/${probe}\"" CAN_BUILD_${isa})
  if(CAN_BUILD_${isa})
    add_kernels(kernels_${isa} ${isa} ${kind} ${header} ${ARGN} ${small_frames})
    set(objects ${objects} $<TARGET_OBJECTS:kernels_${isa}> PARENT_SCOPE)
    set(built_sets ${built_sets} BUILT_${isa}=1 PARENT_SCOPE)
  else()
    message(WARNING "This compiler cannot build the ${isa} kernels, so they are left out.")
    set(built_sets ${built_sets} BUILT_${isa}=0 PARENT_SCOPE)
  endif()
endfunction()

set(CAN_BUILD_portable ON)
add_instruction_set(portable full_set portable.h gemm_f32.c)
# The compiler's target, which on a board with a 32-bit system is not the kernel's.
check_symbol_exists(__x86_64__ "" TARGET_IS_X86_64)
check_symbol_exists(__aarch64__ "" TARGET_IS_AARCH64)
if(TARGET_IS_X86_64)
  set(avx2 -mavx2 -mfma -mf16c -mprfchw) # Haswell, which lacks the last, ignores it
  set(avx512 -mfma -mprfchw -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  # With its generic tuning GCC spills pointers to vector registers, where they queue behind the multiplies.
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND avx512 -mtune=icelake-server -mprefer-vector-width=512)
  endif()
  set(CAN_BUILD_avx2 ON)
  add_instruction_set(avx2 full_set avx2.h gemm_f32.c ${avx2})
  add_instruction_set(avxvnni extension avx2.h gemm_integer.c -DEXTENDS=avx2 ${avx2} -mavxvnni -DDOT_GROUP=4)
  add_instruction_set(avx512 full_set avx512.h gemm_f32.c ${avx512})
  add_instruction_set(avx512vnni extension avx512.h gemm_bf16.c -DEXTENDS=avx512 ${avx512} -mavx512vnni
                      -DDOT_GROUP=4 -DBF16_GROUP=2)
  add_instruction_set(amx extension avx512.h gemm_amx.c -DEXTENDS=avx512 ${avx512} -mavx512vnni -DDOT_GROUP=4
                      -DAMX=1)
elseif(TARGET_IS_AARCH64)
  set(CAN_BUILD_neon ON)
  add_instruction_set(neon full_set neon.h gemm_f32.c -DWIDENS_BYTES=1)
  add_instruction_set(dotprod extension neon.h gemm_integer.c -DEXTENDS=neon -march=armv8.2-a+dotprod+fp16
                      -DDOT_GROUP=4 -DHALVES=1)
  add_instruction_set(i8mm extension neon.h gemm_i8mm.c -DEXTENDS=neon -march=armv8.2-a+dotprod+i8mm+bf16
                      -DDOT_GROUP=8 -DBF16_GROUP=4)
endif()
set_source_files_properties(src/backends/cpu/machine.c PROPERTIES COMPILE_DEFINITIONS "${built_sets}")

# On x86 GCC interleaves the instructions of independent vectors only if asked. Long formulas need that.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  foreach(name cells map rows)
    set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/${name}.c PROPERTIES COMPILE_OPTIONS
                                "-fschedule-insns;-fsched-pressure")
  endforeach()
  set_source_files_properties(${micro}/depthwise_bytes.c PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
  # The unrolled GEMM loops fill all 16 registers of AVX2, and spill unless GCC keeps them in their written order.
  # Nor should it work out anew, after a loop, what the loop has left in its pointers.
  # Two sets, and two files of a third, have fewer copies between registers under the usual allocator.
  set(usual "$<IN_LIST:$<TARGET_PROPERTY:NAME>,kernels_avx512$<SEMICOLON>kernels_i8mm>")
  set(priority $<$<NOT:${usual}>:-fira-algorithm=priority>)
  set(in_order ${extension})
  list(REMOVE_ITEM in_order ${micro}/depthwise_bytes.c ${micro}/gemm_amx.c ${micro}/gemm_amx_bf16.c)
  set_source_files_properties(${in_order} PROPERTIES COMPILE_OPTIONS
                              "-fno-schedule-insns;-fno-tree-ter;-fno-tree-reassoc;-fno-tree-scev-cprop;${priority}")
  set_property(SOURCE ${micro}/depthwise_3x3.c ${micro}/gemm_integer.c APPEND PROPERTY COMPILE_OPTIONS
               $<$<STREQUAL:$<TARGET_PROPERTY:NAME>,kernels_dotprod>:-fira-algorithm=CB>)
endif()

set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/reduce_long.c PROPERTIES COMPILE_OPTIONS "${vectorise}")
