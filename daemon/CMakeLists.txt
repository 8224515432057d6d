# What the `cistern` command and the daemon both know. It links neither UCX nor RocksDB.
add_library(cistern_control STATIC control/channel.cpp control/options.cpp control/sizes.cpp)
target_link_libraries(cistern_control PUBLIC cistern_error CLI11::CLI11 nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::xxhash)
cistern_compile_by_folder(cistern_control)

add_library(cistern_daemon STATIC
  cache_directory.cpp control_server.cpp daemon.cpp lifetime.cpp mount_point.cpp node.cpp participation.cpp premises.cpp
  process.cpp recovery.cpp scratch.cpp status.cpp)
cistern_add_messages(cistern_daemon residence.proto)
target_link_libraries(cistern_daemon PUBLIC cistern_fs cistern_control)
cistern_compile_by_folder(cistern_daemon)

add_executable(cisternd main.cpp)
target_link_libraries(cisternd PRIVATE cistern_daemon)
