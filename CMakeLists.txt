cmake_minimum_required(VERSION 3.21)
project(recmill LANGUAGES CXX)

option(RECMILL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${RECMILL_WERROR})
set(warnings -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB kernel_sources CONFIGURE_DEPENDS native/*.cpp native/deflate/*.cpp
     native/image/*.cpp native/jpeg/*.cpp)
add_library(kernels STATIC ${kernel_sources})
target_include_directories(kernels PUBLIC native)
# No fused multiply-add, so that pixels come out the same on every CPU.
target_compile_options(kernels PRIVATE ${warnings} -ffp-contract=off)
# Or a change to one kernel shifts the others' loops across cache lines, which has cost JPEG 6%.
target_compile_options(kernels PRIVATE -falign-functions=64)

file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
target_link_libraries(_native PRIVATE kernels)
target_compile_options(_native PRIVATE ${warnings})
install(TARGETS _native LIBRARY DESTINATION recmill)
