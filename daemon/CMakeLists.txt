# What the `cistern` command and the daemon both know. It links neither UCX nor RocksDB.
add_library(cistern_control STATIC)
cistern_add_unit(cistern_control control/*.cpp)
target_link_libraries(cistern_control PUBLIC cistern_error CLI11::CLI11 nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::xxhash Iconv::Iconv)

add_library(cistern_report STATIC)
cistern_add_unit(cistern_report report/*.cpp)
target_link_libraries(cistern_report PUBLIC cistern_control)

add_library(cistern_daemon STATIC)
cistern_add_unit(cistern_daemon [a-ln-z]*.cpp m[eo]*.cpp node/*.cpp)
cistern_add_messages(cistern_daemon doctor.proto residence.proto status.proto)
target_link_libraries(cistern_daemon PUBLIC cistern_fs cistern_report)

add_executable(cisternd main.cpp)
target_link_libraries(cisternd PRIVATE cistern_daemon)
