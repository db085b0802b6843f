# For tests only: the library and the kernel harness again, in emulated/, with the sets after AVX2 built over
# SIMDe. They run on any processor that has AVX2.
add_kernels(emulated_avxvnni avxvnni extension avx2.h -DEXTENDS=avx2 -DDOT_GROUP=4)
add_kernels(emulated_avx512 avx512 full_set avx512.h)
add_kernels(emulated_avx512vnni avx512vnni extension avx512.h -DEXTENDS=avx512 -DDOT_GROUP=4 -DBF16_GROUP=2)
add_kernels(emulated_amx amx extension avx512.h -DEXTENDS=avx512 -DDOT_GROUP=4 -DAMX=1
            -include${PROJECT_SOURCE_DIR}/tests/simde/amx.h)

set(others "$<FILTER:$<TARGET_OBJECTS:core>,EXCLUDE,/machine\\.c>" $<TARGET_OBJECTS:kernels_portable>
           $<TARGET_OBJECTS:kernels_avx2>)
foreach(isa avxvnni avx512 avx512vnni amx)
  target_include_directories(emulated_${isa} SYSTEM PRIVATE tests/simde)
  target_compile_options(emulated_${isa} PRIVATE ${avx2} -O1 -w -Wno-psabi)
  list(APPEND others $<TARGET_OBJECTS:emulated_${isa}>)
endforeach()

file(GLOB harness CONFIGURE_DEPENDS tests/c/kernels.c tests/c/kernels/*.c)
add_library(emulated_library SHARED src/backends/cpu/machine.c ${others})
add_executable(emulated_kernels src/backends/cpu/machine.c ${others} ${harness})
set_target_properties(emulated_library PROPERTIES OUTPUT_NAME ablegate LIBRARY_OUTPUT_DIRECTORY emulated)
set_target_properties(emulated_kernels PROPERTIES OUTPUT_NAME kernels RUNTIME_OUTPUT_DIRECTORY emulated)
foreach(target emulated_library emulated_kernels)
  target_compile_definitions(${target} PRIVATE EMULATED)
  target_link_libraries(${target} PRIVATE ${system_libraries})
  add_dependencies(${target} core)
endforeach()
