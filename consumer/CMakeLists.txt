target_include_directories(baton PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_sources(baton PRIVATE
  receive/consumer.cpp receive/dispatcher.cpp receive/receiver.cpp
  weights/differences.cpp weights/follower.cpp weights/reader.cpp weights/receiver.cpp
  weights/windows.cpp)

if(BATON_COMMAND)
  target_include_directories(baton_vector_add PUBLIC vector_add/include)
  target_sources(baton_vector_add PRIVATE
    vector_add/adder.cpp vector_add/reader.cpp vector_add/worker.cpp)
  if(BATON_WITH_CUDA)
    target_sources(baton_vector_add PRIVATE vector_add/add_kernels.cu)
  endif()
endif()
