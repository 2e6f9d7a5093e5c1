find_package(GTest REQUIRED)
include(GoogleTest)

add_library(test_support STATIC support/processes.cpp support/work.cpp)
if(BATON_WITH_CUDA)
  target_sources(test_support PRIVATE support/gpu_queue.cu)
endif()
baton_configure(test_support)
target_link_libraries(test_support PUBLIC baton_vector_add GTest::gtest_main)

# A test's name starts with its program's, and has /gpu in it if it needs one.
function(baton_tests suite)
  baton_program(test_${suite} ${ARGN})
  target_link_libraries(test_${suite} PRIVATE test_support)
  gtest_discover_tests(test_${suite} TEST_PREFIX ${suite}. NO_PRETTY_VALUES
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 1200)
endfunction()

baton_tests(unit unit/interleaving_test.cpp unit/kernel_test.cpp unit/values_test.cpp
  unit/driver_lock_test.cpp unit/packing_test.cpp)
baton_tests(channel
  channel/consumer_crash_test.cpp channel/dispatch_test.cpp channel/fence_test.cpp
  channel/flow_test.cpp channel/lifetime_test.cpp channel/owner_crash_test.cpp
  channel/step_kill_test.cpp channel/broadcast_test.cpp channel/clients_test.cpp
  channel/live_test.cpp channel/pipeline_test.cpp channel/protection_test.cpp
  channel/socket_test.cpp channel/queueing_test.cpp)
if(BATON_WITH_CUDA)
  target_sources(test_channel PRIVATE channel/gpu_streams_test.cu)
endif()
baton_tests(chaos chaos/chaos_test.cpp chaos/peers.cpp)

baton_program(faulty_consumer command/faulty_consumer.cpp)
target_link_libraries(faulty_consumer PRIVATE baton_vector_add)

if(BATON_WITH_CUDA)
  add_library(nvtx_tool MODULE command/nvtx_tool.cpp)
  target_link_libraries(nvtx_tool PRIVATE CUDA::toolkit)
  set_target_properties(nvtx_tool PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
