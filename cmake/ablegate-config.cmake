# Defines the targets ablegate::ablegate and ablegate::ablegate_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ablegate-targets.cmake)
