# What the `cistern` command shares with the daemon: no Asio, no UCX.
add_library(cistern_error STATIC base/error.cpp)
target_link_libraries(cistern_error PUBLIC fmt::fmt)

add_library(cistern_transport STATIC base/invariant.cpp)
cistern_add_unit(cistern_transport async bytes rpc)
cistern_add_unit(cistern_transport ucx)
target_link_libraries(cistern_transport
  PUBLIC cistern_error spdlog::spdlog protobuf::libprotobuf-lite Threads::Threads
  PRIVATE PkgConfig::ucx PkgConfig::sodium PkgConfig::xxhash)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(bytes/checksum_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-O2")
else()
  set_source_files_properties(bytes/checksum_avx2.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
