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

baton_tests(unit
  unit/values_test.cpp
  unit/memory/free_ranges_test.cpp unit/memory/packing_test.cpp
  unit/os/driver_lock_test.cpp unit/os/message_test.cpp
  unit/protocol/explorer.cpp unit/protocol/interleaving_test.cpp unit/protocol/world.cpp
  unit/vector_add/kernel_test.cpp)
baton_tests(channel
  channel/memory/budget_test.cpp channel/memory/descriptor_limit_test.cpp
  channel/memory/model_test.cpp channel/memory/race_test.cpp channel/memory/release_test.cpp
  channel/memory/steady_test.cpp
  channel/owner/consumer_crash_test.cpp channel/owner/owner_crash_test.cpp
  channel/owner/step_kill_test.cpp
  channel/peer/fence_test.cpp channel/peer/lifetime_test.cpp channel/peer/protection_test.cpp
  channel/peer/polling_test.cpp channel/peer/reconnect_test.cpp
  channel/peer/socket_test.cpp channel/peer/views_test.cpp
  channel/receive/dispatch_test.cpp channel/receive/pipeline_test.cpp
  channel/send/broadcast_test.cpp channel/send/clients_test.cpp channel/send/flow_test.cpp
  channel/send/live_test.cpp channel/send/queueing_test.cpp
  channel/weights/weights_test.cpp)
if(BATON_WITH_CUDA)
  target_sources(test_channel PRIVATE channel/peer/gpu_streams_test.cu)
endif()
baton_tests(chaos chaos/chaos_test.cpp chaos/peers.cpp)

baton_program(faulty_consumer command/job/faulty_consumer.cpp)
target_link_libraries(faulty_consumer PRIVATE baton_vector_add)

# baton.h is for programs in older languages than Baton's own, so one peer is built in each.
configure_file(python/c/peer.c peer.cpp COPYONLY)
add_executable(c_peer_c11 python/c/peer.c)
add_executable(c_peer_cxx17 ${CMAKE_CURRENT_BINARY_DIR}/peer.cpp)
add_executable(c_cases python/c/cases.c)
foreach(program c_peer_c11 c_peer_cxx17 c_cases)
  baton_configure(${program})
  set_target_properties(${program} PROPERTIES C_STANDARD 11 CXX_STANDARD 17 UNITY_BUILD OFF)
  target_compile_definitions(${program} PRIVATE _POSIX_C_SOURCE=200809L)
  target_compile_options(${program} PRIVATE -pedantic-errors)
  target_link_libraries(${program} PRIVATE baton::c)
endforeach()

if(BATON_WITH_CUDA)
  add_library(nvtx_tool MODULE command/job/nvtx_tool.cpp)
  target_link_libraries(nvtx_tool PRIVATE CUDA::toolkit)
  set_target_properties(nvtx_tool PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
