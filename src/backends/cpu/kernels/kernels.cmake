# Compiles every kernel source once for each instruction set, over that set's vector header.
file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)

macro(add_instruction_set isa header)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${isa} PRIVATE ISA=${isa} VECTOR_HEADER="${header}")
  target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  list(APPEND objects $<TARGET_OBJECTS:kernels_${isa}>)
endmacro()

add_instruction_set(portable portable.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 avx2.h -mavx2 -mfma)
endif()

# On x86 GCC interleaves the instructions of independent vectors only if asked. Long formulas need that.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  foreach(name cells map rows)
    set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/${name}.c PROPERTIES COMPILE_OPTIONS
                                "-fschedule-insns;-fsched-pressure")
  endforeach()
endif()
