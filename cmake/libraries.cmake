# The shared and the static library. Neither shows any symbol but the public ones.
add_library(ablegate SHARED ${objects})
target_link_libraries(ablegate PRIVATE ${system_libraries})
target_link_options(ablegate PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(ablegate PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# Clang leaves a sanitizer's runtime for the program to supply.
if(NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
  target_link_options(ablegate PRIVATE LINKER:-z,defs)
endif()

# An archive has no hidden symbols, so the objects are first joined into one in which those can be made local.
# That takes machine code, which a packager's flags for link-time optimisation would leave out.
if(CMAKE_C_FLAGS MATCHES "-flto")
  string(APPEND CMAKE_C_FLAGS " -fno-lto")
endif()
add_custom_command(
  OUTPUT joined.o
  COMMAND ${CMAKE_LINKER} -r -o joined.o "${objects}"
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden joined.o
  DEPENDS ${objects}
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(ablegate_static STATIC ${PROJECT_BINARY_DIR}/joined.o)
add_dependencies(ablegate_static ablegate) # which builds the objects
target_link_libraries(ablegate_static INTERFACE ${system_libraries})
set_target_properties(ablegate_static PROPERTIES OUTPUT_NAME ablegate LINKER_LANGUAGE C)

# The accelerator for LiteRT's CompiledModel, alone in a folder beside the shared library, wherever that is.
set(accelerator_folder ablegate-litert)
add_library(accelerator MODULE accelerator/accelerator.c)
target_link_libraries(accelerator PRIVATE ablegate)
string(REPLACE . , version_numbers ${PROJECT_VERSION})
target_compile_definitions(accelerator PRIVATE VERSION_NUMBERS=${version_numbers})
set_target_properties(accelerator PROPERTIES OUTPUT_NAME LiteRtGpuAccelerator
                      LIBRARY_OUTPUT_DIRECTORY ${accelerator_folder}
                      INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON)
