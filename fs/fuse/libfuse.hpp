#pragma once

// libfuse, and all that differs between its versions.

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#include <optional>

namespace cistern::libfuse {

#ifdef FUSE_CAP_PASSTHROUGH
constexpr uint64_t kPassthrough = FUSE_CAP_PASSTHROUGH;
constexpr uint64_t kDirectIoAllowsMapping = FUSE_CAP_DIRECT_IO_ALLOW_MMAP;

// Returns whether the kernel has the feature.
inline bool want(fuse_conn_info& connection, uint64_t feature) {
  return ::fuse_set_feature_flag(&connection, feature);
}
inline void refuse(fuse_conn_info& connection, uint64_t feature) {
  ::fuse_unset_feature_flag(&connection, feature);
}
inline void set_passthrough(fuse_file_info& file, std::optional<int> id) { file.backing_id = id.value_or(0); }
#else
constexpr uint64_t kPassthrough = 0;
constexpr uint64_t kDirectIoAllowsMapping = 0;

inline bool want(fuse_conn_info& connection, uint64_t feature) {
  connection.want |= connection.capable & feature;
  return (connection.capable & feature) != 0;
}
inline void refuse(fuse_conn_info& connection, uint64_t feature) { connection.want &= ~feature; }
inline void set_passthrough(fuse_file_info& /*file*/, std::optional<int> /*id*/) {}
#endif

}  // namespace cistern::libfuse
