target_include_directories(baton PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_sources(baton PRIVATE
  accounts.cpp allocator.cpp broadcast.cpp cancel.cpp door.cpp channel.cpp founding.cpp inbox.cpp owner.cpp
  producer.cpp repairs.cpp roster.cpp sender.cpp share.cpp subscriptions.cpp warden.cpp)

if(BATON_COMMAND)
  target_sources(baton_vector_add PRIVATE
    npy/files.cpp npy/header.cpp npy/operands.cpp npy/tiling.cpp
    vector_add/checked_workload.cpp vector_add/feeder.cpp vector_add/file_workload.cpp)
endif()
