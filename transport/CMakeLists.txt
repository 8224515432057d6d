# What the `cistern` command shares with the daemon: no Asio, no UCX.
add_library(cistern_error STATIC runtime/error.cpp)
target_link_libraries(cistern_error PUBLIC fmt::fmt)

add_library(cistern_transport STATIC
  address.cpp bytes.cpp checksum.cpp interfaces.cpp rpc.cpp secret.cpp
  runtime/alerts.cpp runtime/blocking_pool.cpp runtime/loop.cpp runtime/waiting.cpp
  ucx/log.cpp ucx/settings.cpp ucx/ucx_transport.cpp ucx/worker.cpp)
target_link_libraries(cistern_transport
  PUBLIC cistern_error spdlog::spdlog protobuf::libprotobuf-lite Threads::Threads
  PRIVATE PkgConfig::ucx PkgConfig::sodium PkgConfig::xxhash)
cistern_compile_by_folder(cistern_transport)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(cistern_transport PRIVATE checksum_avx2.cpp)
  set_source_files_properties(checksum_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-O2")
endif()
