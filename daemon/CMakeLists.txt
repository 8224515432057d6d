# What the `cistern` command and the daemon both know. It links neither UCX nor RocksDB.
add_library(cistern_control STATIC
  control/ancestry.cpp control/arguments.cpp control/channel.cpp control/default_caches.cpp
  control/identity.cpp control/job_note.cpp control/launch.cpp control/launchers.cpp
  control/list_fields.cpp control/list_parser.cpp control/list_text.cpp
  control/options.cpp control/progress.cpp control/rendezvous.cpp control/sizes.cpp control/times.cpp control/words.cpp)
target_link_libraries(cistern_control PUBLIC cistern_error CLI11::CLI11 nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::xxhash Iconv::Iconv)
cistern_compile_by_folder(cistern_control)

add_library(cistern_report STATIC
  report/advice.cpp report/charts.cpp report/metrics.cpp report/page.cpp report/summary.cpp)
target_link_libraries(cistern_report PUBLIC cistern_control)
cistern_compile_by_folder(cistern_report)

add_library(cistern_daemon STATIC
  cache_directory.cpp cache_status.cpp control_server.cpp conversation.cpp daemon.cpp doctor.cpp doctor_findings.cpp
  doctor_network.cpp doctor_node.cpp doctor_store.cpp job_notes.cpp
  lifetime.cpp list_commands.cpp metrics_server.cpp mount_point.cpp network.cpp node.cpp
  participation.cpp premises.cpp preparation.cpp process.cpp recorder.cpp recovery.cpp reporting.cpp roll_call.cpp scratch.cpp status.cpp tenants.cpp
  time_limit.cpp view.cpp warnings.cpp)
cistern_add_messages(cistern_daemon doctor.proto residence.proto status.proto)
target_link_libraries(cistern_daemon PUBLIC cistern_fs cistern_report)
cistern_compile_by_folder(cistern_daemon)

add_executable(cisternd main.cpp)
target_link_libraries(cisternd PRIVATE cistern_daemon)
