target_include_directories(baton PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_sources(baton PRIVATE
  admission.cpp backend.cpp bell.cpp board.cpp driver_lock.cpp fences.cpp fork.cpp geometry.cpp
  greeting.cpp host_backend.cpp keeps.cpp lane_reader.cpp layout.cpp lease.cpp named_tensors.cpp
  names.cpp overlap.cpp packing.cpp patience.cpp process.cpp reference.cpp seat.cpp segment.cpp
  segment_file.cpp service.cpp slot_view.cpp snapshot.cpp socket_file.cpp stash.cpp
  strided_copy.cpp tensor.cpp trace.cpp visit.cpp wait_check.cpp)
if(BATON_WITH_CUDA)
  target_sources(baton PRIVATE
    copy_rows.cu cuda_backends.cpp cuda_ipc.cpp cuda_stash.cpp cuda_support.cpp cuda_vmm.cpp
    cuda_words.cpp gpu_device.cpp strided_copy_kernel.cu)
else()
  target_sources(baton PRIVATE no_cuda.cpp)
endif()

if(BATON_COMMAND)
  target_sources(baton_vector_add PRIVATE
    vector_add/checker.cpp vector_add/half.cpp vector_add/stop_signal.cpp vector_add/workbench.cpp)
  if(BATON_WITH_CUDA)
    target_sources(baton_vector_add PRIVATE vector_add/check_kernel.cu)
  endif()
endif()
