baton_program(baton_command
  child.cpp devices.cpp doctor.cpp explain.cpp launch.cpp logging.cpp main.cpp mps.cpp one_sum.cpp
  output.cpp produce.cpp relay.cpp report.cpp status.cpp status_formats.cpp
  suggestions.cpp supervisor.cpp channel_setup.cpp consume.cpp tally.cpp)
set_target_properties(baton_command PROPERTIES OUTPUT_NAME baton)
target_compile_definitions(baton_command PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton_command PRIVATE
  baton_vector_add CLI11::CLI11 nlohmann_json::nlohmann_json)
