# A toolchain file for `make wheels`: conda-forge's GCC, whose sysroot has an old glibc. The variable
# WHEEL_TOOLS is the path of its programs without their last word, as in .../aarch64-conda-linux-gnu-.
set(CMAKE_SYSTEM_NAME Linux)
string(REGEX REPLACE ".*/([^-]+)-[^/]*$" "\\1" CMAKE_SYSTEM_PROCESSOR "$ENV{WHEEL_TOOLS}")
set(CMAKE_C_COMPILER $ENV{WHEEL_TOOLS}gcc)
