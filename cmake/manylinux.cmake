# A toolchain file for `make wheels`: the system's GCC for the processor that WHEEL_PROCESSOR names, over the old
# glibc in WHEEL_SYSROOT. The kernels are then the very code that a native build tests.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{WHEEL_PROCESSOR})
set(CMAKE_C_COMPILER $ENV{WHEEL_PROCESSOR}-linux-gnu-gcc)
set(CMAKE_SYSROOT $ENV{WHEEL_SYSROOT})

# Debian's cross compiler would look in its own glibc before the sysroot.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include OUTPUT_VARIABLE own_headers
                OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_C_FLAGS_INIT
    "-nostdinc -isystem ${own_headers} -isystem ${CMAKE_SYSROOT}/usr/include -B${CMAKE_SYSROOT}/usr/lib64")
