# These see only the public headers, as a user's program does.
if(BATON_WITH_CUDA)
  foreach(example producer consumer pipeline server cameras weights)
    add_executable(example_${example} ${example}.cu)
    target_link_libraries(example_${example} PRIVATE baton::baton)
  endforeach()
endif()
