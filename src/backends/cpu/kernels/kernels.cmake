# Compiles the kernel sources once for each instruction set, over that set's vector header. An extension of a
# set has only its own integer products. machine.c lists the same sets.
file(GLOB full_set CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
set(extension ${CMAKE_CURRENT_LIST_DIR}/gemm_integer.c)

macro(add_instruction_set isa kind header)
  add_library(kernels_${isa} OBJECT ${${kind}})
  target_compile_definitions(kernels_${isa} PRIVATE ISA=${isa} VECTOR_HEADER="${header}")
  target_compile_options(kernels_${isa} PRIVATE ${ARGN} ${kernel_options})
  list(APPEND objects $<TARGET_OBJECTS:kernels_${isa}>)
endmacro()

add_instruction_set(portable full_set portable.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_instruction_set(avx2 full_set avx2.h -mavx2 -mfma)
  add_instruction_set(avxvnni extension avx2.h -mavx2 -mfma -mavxvnni)
  add_instruction_set(avx512 full_set avx512.h ${avx512})
  add_instruction_set(avx512vnni extension avx512.h ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon full_set neon.h)
  add_instruction_set(dotprod extension neon.h -march=armv8.2-a+dotprod)
  add_instruction_set(i8mm extension neon.h -march=armv8.2-a+dotprod+i8mm)
endif()

# On x86 GCC interleaves the instructions of independent vectors only if asked. Long formulas need that.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  foreach(name cells map rows)
    set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/${name}.c PROPERTIES COMPILE_OPTIONS
                                "-fschedule-insns;-fsched-pressure")
  endforeach()
  # The unrolled GEMM loops fill all 16 registers of AVX2, and spill unless GCC keeps them in their written order.
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/gemm.c ${extension} PROPERTIES COMPILE_OPTIONS
                              "-fno-tree-ter;-fno-tree-reassoc;-fira-algorithm=priority")
endif()
