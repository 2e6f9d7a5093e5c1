add_library(baton_c SHARED
  channel.cpp codes.cpp consumer.cpp lease.cpp options.cpp producer.cpp subscriber.cpp tensors.cpp)
add_library(baton::c ALIAS baton_c)
baton_configure(baton_c)
target_include_directories(baton_c PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_definitions(baton_c PRIVATE BATON_VERSION="${PROJECT_VERSION}")
# A new Status or ErrorCode needs a code in C.
target_compile_options(baton_c PRIVATE -Werror=switch -fno-semantic-interposition)
target_link_libraries(baton_c PRIVATE baton)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# SOVERSION changes only if a program that was built against an earlier baton.h would break.
set_target_properties(baton_c PROPERTIES OUTPUT_NAME baton EXPORT_NAME c
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
# Baton's threads and fork hooks may outlive a dlclose.
target_link_options(baton_c PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
if(NOT BATON_SANITIZE)
  # With a C++ library of its own, it loads into programs that have an older one.
  target_link_options(baton_c PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined)
endif()
