target_include_directories(baton PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_sources(baton PRIVATE
  backend/backend.cpp backend/fused_copy.cpp backend/lazy_device.cpp backend/strided_copy.cpp
  backend/host/chunks.cpp backend/host/device.cpp backend/host/window.cpp
  memory/depot.cpp memory/heap.cpp memory/imports.cpp memory/overlap.cpp memory/packing.cpp
  memory/stash.cpp memory/unmapper.cpp
  os/driver_lock.cpp os/event_count.cpp os/exit_watch.cpp os/fork.cpp os/host_memory.cpp
  os/message.cpp os/process.cpp os/segment_file.cpp os/service.cpp os/socket_file.cpp
  peer/mapping.cpp peer/peer.cpp
  peer/attach/admission.cpp peer/attach/connection.cpp peer/attach/next_owner.cpp
  peer/fence/fences.cpp peer/fence/recorder.cpp peer/fence/watcher.cpp
  peer/lease/lease.cpp peer/lease/leases.cpp peer/lease/named_tensors.cpp
  peer/lease/shared_lease.cpp peer/lease/slot_view.cpp
  peer/memory/slot_memory.cpp peer/memory/survey.cpp
  peer/routing/broadcast.cpp peer/routing/routing.cpp peer/routing/work_queue.cpp
  peer/wait/alerts.cpp peer/wait/pollable.cpp peer/wait/wait_loop.cpp peer/wait/waiting.cpp
  protocol/chunks.cpp protocol/extents.cpp protocol/geometry.cpp protocol/keeps.cpp
  protocol/lane_reader.cpp protocol/layout.cpp protocol/segment.cpp protocol/slot_states.cpp
  status/channel_names.cpp status/checks.cpp status/inspector.cpp status/reference.cpp
  status/snapshot.cpp
  util/backoff.cpp util/names.cpp util/tensor.cpp util/trace.cpp util/wait_check.cpp)
if(BATON_WITH_CUDA)
  target_sources(baton PRIVATE
    backend/cuda/backends.cpp backend/cuda/calls.cpp backend/cuda/copy_rows.cu
    backend/cuda/device.cpp backend/cuda/fused_copy_kernel.cu backend/cuda/gpu.cpp
    backend/cuda/ipc.cpp backend/cuda/stash.cpp backend/cuda/strided_copy_kernel.cu
    backend/cuda/vmm.cpp backend/cuda/words.cpp)
else()
  target_sources(baton PRIVATE backend/no_cuda.cpp)
endif()

if(BATON_COMMAND)
  target_include_directories(baton_vector_add PUBLIC vector_add/include)
  target_sources(baton_vector_add PRIVATE
    vector_add/checker.cpp vector_add/half.cpp vector_add/stop_signal.cpp
    vector_add/stream_context.cpp)
  if(BATON_WITH_CUDA)
    target_sources(baton_vector_add PRIVATE vector_add/check_kernel.cu)
  endif()
endif()
