# What the `cistern` command shares with the daemon: no Asio, no UCX.
add_library(cistern_error STATIC runtime/error.cpp)
target_link_libraries(cistern_error PUBLIC fmt::fmt)

add_library(cistern_transport STATIC)
cistern_add_unit(cistern_transport address.cpp bytes.cpp checksum.cpp interfaces.cpp rpc.cpp secret.cpp runtime/[ailtw]*.cpp)
cistern_add_unit(cistern_transport ucx/*.cpp)
target_link_libraries(cistern_transport
  PUBLIC cistern_error spdlog::spdlog protobuf::libprotobuf-lite Threads::Threads
  PRIVATE PkgConfig::ucx PkgConfig::sodium PkgConfig::xxhash)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(cistern_transport PRIVATE checksum_avx2.cpp)
  set_source_files_properties(checksum_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-O2")
endif()
