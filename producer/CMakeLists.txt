target_include_directories(baton PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_sources(baton PRIVATE
  jobs/accounting.cpp jobs/cancel.cpp jobs/reclaimer.cpp jobs/result_queue.cpp
  owner/attach_server.cpp owner/channel.cpp owner/chunk_keeper.cpp owner/create_channel.cpp
  owner/monitor.cpp owner/owner.cpp owner/peer_registry.cpp owner/slot_supply.cpp
  owner/subscriptions.cpp
  owner/repair/repairs.cpp
  send/allocator.cpp send/producer.cpp send/quota.cpp send/sender.cpp
  weights/moves.cpp weights/publisher.cpp weights/sender.cpp weights/table.cpp)

if(BATON_COMMAND)
  target_include_directories(baton_vector_add PUBLIC vector_add/include)
  target_sources(baton_vector_add PRIVATE
    vector_add/checked_workload.cpp vector_add/feeder.cpp vector_add/file_workload.cpp
    vector_add/npy/files.cpp vector_add/npy/header.cpp vector_add/npy/operands.cpp
    vector_add/npy/tiling.cpp)
endif()
