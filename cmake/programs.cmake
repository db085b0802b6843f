# Each tests/c/NAME.c is a test and each tools/NAME.c a tool, built as NAME. Both see the library's internals.
# A test may have more sources in tests/c/NAME/.
enable_testing()

add_library(internals STATIC ${objects})
target_link_libraries(internals PUBLIC ${system_libraries})

file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tests/c/*.c tools/*.c)
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  file(GLOB parts CONFIGURE_DEPENDS tests/c/${name}/*.c)
  add_executable(${name} ${program} ${parts})
  target_link_libraries(${name} PRIVATE internals)
  if(program MATCHES "^tests/")
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()
