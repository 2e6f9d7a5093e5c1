# CMake learnt nvcc's flag for C++20 in 3.25.2, and Debian 12 has 3.25.1. These are in the cache
# because every CUDA target that links Baton needs them, in whichever folder it is.
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
endif()
