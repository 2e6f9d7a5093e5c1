target_include_directories(baton PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_sources(baton PRIVATE
  admission.cpp backend.cpp bell.cpp board.cpp fences.cpp fork.cpp geometry.cpp greeting.cpp
  host_backend.cpp lane_reader.cpp layout.cpp lease.cpp named_tensors.cpp names.cpp patience.cpp
  process.cpp seat.cpp segment.cpp segment_file.cpp service.cpp slot_view.cpp snapshot.cpp
  socket_file.cpp tensor.cpp trace.cpp visit.cpp)
if(BATON_WITH_CUDA)
  target_sources(baton PRIVATE
    copy_rows.cu cuda_backends.cpp cuda_ipc.cpp cuda_support.cpp cuda_vmm.cpp cuda_words.cpp
    gpu_device.cpp)
else()
  target_sources(baton PRIVATE no_cuda.cpp)
endif()
if(BATON_WITH_SYSTEMD)
  target_include_directories(baton PRIVATE ${BATON_SYSTEMD_INCLUDE})
  target_link_libraries(baton PRIVATE ${BATON_SYSTEMD_LIBRARY})
endif()

if(BATON_COMMAND)
  target_sources(baton_vector_add PRIVATE
    vector_add/checker.cpp vector_add/half.cpp vector_add/stop_signal.cpp vector_add/workbench.cpp)
  if(BATON_WITH_CUDA)
    target_sources(baton_vector_add PRIVATE vector_add/check_kernel.cu)
  endif()
endif()
