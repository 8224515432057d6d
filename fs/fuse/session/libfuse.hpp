#pragma once

// libfuse, and all that differs between its versions.

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <string>
#include <tuple>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#include <cstdlib>
#endif

#include "fs/layer.hpp"

namespace cistern::fs::libfuse {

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

// Answers the kernel's first request. Returns whether the two agree.
inline bool greet(fuse_session* session) {
  fuse_buf greeting{};
  const int size = ::fuse_session_receive_buf(session, &greeting);
  if (size > 0) ::fuse_session_process_buf(session, &greeting);
  std::free(greeting.mem);
  return size > 0 && ::fuse_session_exited(session) == 0;
}

// Hands over the descriptor of a mount that has been made. libfuse 3.18 leaks its copy of this path.
inline bool take_device(fuse_session* session, int device) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler known_leak;
#endif
  return ::fuse_session_mount(session, ("/dev/fd/" + std::to_string(device)).c_str()) == 0;
}

}  // namespace cistern::fs::libfuse
