find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  binding/endpoints.cpp binding/handle.cpp binding/leases.cpp binding/module.cpp
  binding/options.cpp binding/streams.cpp binding/tensor.cpp
  binding/values/packing.cpp binding/values/reader.cpp binding/values/region.cpp
  binding/weights/exchange.cpp binding/weights/inventory.cpp binding/weights/weights.cpp)
baton_configure(_core)
target_compile_definitions(_core PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE baton)
# The static CUDA runtime must not stand in for a framework's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS _core DESTINATION baton)
  install(TARGETS baton_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
elseif(BATON_SANITIZE)
  # A package of its own, as only a Python that preloads the sanitizer can import it.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/baton)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/baton)
endif()
