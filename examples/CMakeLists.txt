# These see only the public headers, as a user's program does.
add_executable(example_event_loop event_loop.cpp)
target_link_libraries(example_event_loop PRIVATE baton::baton)
if(BATON_WITH_CUDA)
  foreach(example producer consumer pipeline server cameras weights)
    add_executable(example_${example} ${example}.cu)
    target_link_libraries(example_${example} PRIVATE baton::baton)
  endforeach()
endif()
add_executable(example_squares squares.c)
target_link_libraries(example_squares PRIVATE baton::c)

# This one borrows the command's .npy files and its add.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  baton_program(mpi_sum mpi_sum.cpp)
  target_link_libraries(mpi_sum PRIVATE baton_vector_add CLI11::CLI11 MPI::MPI_CXX)
endif()
