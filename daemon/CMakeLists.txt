# What the `cistern` command and the daemon both know. It links neither UCX nor RocksDB.
add_library(cistern_control STATIC)
cistern_add_unit(cistern_control text host launcher options ipc status lists)
target_link_libraries(cistern_control PUBLIC cistern_error CLI11::CLI11 nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::xxhash Iconv::Iconv)

add_library(cistern_report STATIC)
cistern_add_unit(cistern_report report)
target_link_libraries(cistern_report PUBLIC cistern_control)

add_library(cistern_daemon STATIC)
cistern_add_unit(cistern_daemon node cache coordination supervisor startup telemetry lifecycle admin doctor)
target_sources(cistern_daemon PRIVATE daemon.cpp recovery.cpp)
set_source_files_properties(daemon.cpp recovery.cpp PROPERTIES UNITY_GROUP cistern_daemon_node)
cistern_add_messages(cistern_daemon cache/cache_owner.proto doctor/doctor.proto lifecycle/requeue.proto
  telemetry/status.proto)
target_link_libraries(cistern_daemon PUBLIC cistern_fs cistern_report)
# With glibc's allocator, a small file takes a quarter more CPU time. A sanitizer brings its own.
if(NOT CISTERN_SANITIZE AND NOT CISTERN_SANITIZE_THREADS)
  target_link_libraries(cistern_daemon PUBLIC PkgConfig::tcmalloc)
  target_compile_definitions(cistern_daemon PRIVATE CISTERN_TCMALLOC)
endif()

add_executable(cisternd main.cpp)
target_link_libraries(cisternd PRIVATE cistern_daemon)
