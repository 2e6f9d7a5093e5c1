baton_program(baton_command
  descriptor_limit.cpp logging.cpp main.cpp suggestions.cpp
  inspect/devices.cpp inspect/doctor.cpp inspect/status.cpp inspect/status_formats.cpp
  job/channel_setup.cpp job/consume.cpp job/explain.cpp job/mixed_jobs.cpp job/one_sum.cpp
  job/produce.cpp job/report.cpp job/tally.cpp
  parse/command_line.cpp parse/mistakes.cpp parse/option_groups.cpp
  supervise/child.cpp supervise/launch.cpp supervise/mps.cpp supervise/output.cpp
  supervise/relay.cpp supervise/supervisor.cpp
  weights/checkpoint.cpp weights/safetensors.cpp weights/served_weights.cpp)
set_target_properties(baton_command PROPERTIES OUTPUT_NAME baton)
target_compile_definitions(baton_command PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton_command PRIVATE
  baton_vector_add CLI11::CLI11 nlohmann_json::nlohmann_json)
