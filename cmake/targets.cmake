if(BATON_FUZZ)
  set(BATON_SANITIZE address,undefined,fuzzer-no-link)
endif()
if(BATON_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${BATON_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${BATON_SANITIZE})
endif()

# Settings for Baton's own targets, which reach none of its users.
function(baton_configure target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE BATON_WITH_CUDA=${BATON_WITH_CUDA})
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wconversion;-Wno-sign-conversion>")
  # Each file would otherwise spend most of its time on the same standard headers.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BATON_UNITY} UNITY_BUILD_BATCH_SIZE 12)
  if(BATON_WITH_CUDA)
    target_link_libraries(${target} PRIVATE CUDA::cudart_static)
  endif()
endfunction()

function(baton_program target)
  add_executable(${target} ${ARGN})
  baton_configure(${target})
  target_link_libraries(${target} PRIVATE baton)
endfunction()
