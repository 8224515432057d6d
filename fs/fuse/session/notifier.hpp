#pragma once

#include <atomic>
#include <string_view>
#include <vector>

#include "fs/layer.hpp"
#include "transport/base/synchronized.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

// Sends the kernel those notifications that wait for a request's answer.
//
// Not even SIGKILL ends that wait, so a daemon that died during it would never be gone, nor get the successor
// that answers. So the *notifier process* waits instead. Thread-safe; the calls block.
class Notifier {
 public:
  // `socket` leads to that process. `device` is best a clone: see `clone_device`.
  Notifier(const UniqueFd& socket, UniqueFd device) : socket_(socket), device_(std::move(device)) {}

  void forget_pages(uint64_t ino, uint64_t offset, uint64_t length);
  void forget_name(uint64_t directory, const std::string& name);

 private:
  template <class Argument>
  void notify(int code, const Argument& argument, std::string_view tail = {});
  UniqueFd take_channel();

  const UniqueFd& socket_;
  const UniqueFd device_;
  // Each leads to one of its threads.
  Synchronized<std::vector<UniqueFd>> idle_channels_;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace cistern::fs
