find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(fuse REQUIRED IMPORTED_TARGET fuse3>=3.14)
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx>=1.13 ucx-ucs)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2)
pkg_check_modules(eigen REQUIRED IMPORTED_TARGET eigen3)
pkg_check_modules(tcmalloc REQUIRED IMPORTED_TARGET libtcmalloc_minimal)
find_package(fmt 9 REQUIRED)
find_package(Iconv REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Asio is used header-only, and conda-forge's headers come without a CMake package.
find_path(Boost_INCLUDE_DIR boost/asio/awaitable.hpp REQUIRED)

# RocksDB's CMake package asks for the development files of every compression library.
find_path(RocksDB_INCLUDE_DIR rocksdb/db.h REQUIRED)
find_library(RocksDB_LIBRARY rocksdb REQUIRED)

# Protobuf 22 and later need their own package, for Abseil; Debian's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
