cmake_minimum_required(VERSION 4.4)
project(baton VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Passes GPU buffers between processes with no copy")

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "Baton needs GCC 16 or newer, and ${CMAKE_CXX_COMPILER} is "
    "${CMAKE_CXX_COMPILER_VERSION}; name another in the variable CXX, and use a new build folder")
endif()

option(BATON_CUDA "Build the GPU back ends if nvcc is found" ON)
option(BATON_COMMAND "Build the baton command" ${PROJECT_IS_TOP_LEVEL})
option(BATON_DEVELOP "Build tests, examples and benchmarks" OFF)
option(BATON_PYTHON "Build the Python module; needs nanobind" OFF)
option(BATON_FUZZ "Build the fuzzers; needs clang" OFF)
option(BATON_UNITY "Compile files in groups, which is several times quicker" ON)
set(BATON_SANITIZE "" CACHE STRING "For -fsanitize=, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_library(baton STATIC)
add_library(baton::baton ALIAS baton)
baton_configure(baton)
set_target_properties(baton PROPERTIES POSITION_INDEPENDENT_CODE ON)
# The headers keep to C++20, the newest that nvcc reads, as users include them in CUDA files.
target_compile_features(baton PUBLIC cxx_std_20)
target_link_libraries(baton PUBLIC Threads::Threads PRIVATE $<BUILD_INTERFACE:Boost::headers>)

if(BATON_COMMAND)
  # The built-in job, which the command, the tests and the benchmarks share.
  add_library(baton_vector_add STATIC)
  baton_configure(baton_vector_add)
  target_link_libraries(baton_vector_add PUBLIC baton Boost::headers
    # A wheel must run where spdlog is not installed.
    $<IF:$<BOOL:${SKBUILD}>,spdlog::spdlog_header_only,spdlog::spdlog>)
endif()

add_subdirectory(shared)
add_subdirectory(producer)
add_subdirectory(consumer)
if(BATON_COMMAND)
  add_subdirectory(cli)
endif()
if(BATON_PYTHON)
  add_subdirectory(python)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(BATON_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(BATON_DEVELOP)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
