#pragma once

#include <cstring>
#include <span>

#include "fs/fuse/session/libfuse.hpp"

namespace cistern::fs {

// One of the kernel's requests, as it was read.
struct Request {
  // The one whose handler is running on this thread.
  static thread_local const Request* current;

  [[nodiscard]] fuse_in_header header() const { return part<fuse_in_header>(0); }
  // What follows the header.
  template <class Argument>
  [[nodiscard]] Argument argument() const {
    return part<Argument>(sizeof(fuse_in_header));
  }
  template <class Part>
  [[nodiscard]] Part part(size_t offset) const {
    Part copy{};
    std::memcpy(&copy, bytes.subspan(offset, sizeof copy).data(), sizeof copy);
    return copy;
  }

  void process(fuse_session* session) const;
  void refuse(int device, int error) const;
  // Whether the kernel still waits for its answer.
  [[nodiscard]] bool is_unanswered(fuse_session* session) const;
  // The kernel sends it again, if the caller has had a signal.
  void ask_for_interrupt(fuse_session* session) const;

  std::span<const char> bytes;
  // An earlier daemon has read it, and may have carried it out.
  bool is_repeated = false;
};

}  // namespace cistern::fs
