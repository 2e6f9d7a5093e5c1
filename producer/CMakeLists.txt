target_include_directories(baton PUBLIC include)
target_sources(baton PRIVATE
  founding.cpp ledger.cpp owner.cpp producer.cpp repairs.cpp roster.cpp warden.cpp)

if(BATON_COMMAND)
  target_sources(baton_vector_add PRIVATE
    npy/files.cpp npy/header.cpp npy/operands.cpp npy/tiling.cpp
    vector_add/checked_workload.cpp vector_add/checker.cpp vector_add/feeder.cpp
    vector_add/file_workload.cpp)
  if(BATON_WITH_CUDA)
    target_sources(baton_vector_add PRIVATE vector_add/check_kernel.cu)
  endif()
endif()
