#pragma once

#include <string>

#include "fs/layer.hpp"

namespace cistern::fs {

// The mount ends with the job, and the backing directory lacks what is undrained. So an absolute symbolic
// link into the tree points at the mount when it is read there, and at the backing directory on the store.
class LinkTargets {
 public:
  LinkTargets() = default;
  LinkTargets(std::string mount_point, std::string backing)
      : mount_point_(std::move(mount_point)), backing_(std::move(backing)) {}

  [[nodiscard]] std::string on_store(const std::string& target) const {
    return is_below(target, mount_point_) ? backing_ + target.substr(mount_point_.size()) : target;
  }

  [[nodiscard]] std::string in_mount(const std::string& target) const {
    const bool is_shown = is_below(target, backing_) && !is_below(target, backing_ + "/.cistern");
    return is_shown ? mount_point_ + target.substr(backing_.size()) : target;
  }

 private:
  static bool is_below(const std::string& target, const std::string& top) {
    return target.starts_with(top) && (target.size() == top.size() || target[top.size()] == '/');
  }

  std::string mount_point_;
  std::string backing_;
};

}  // namespace cistern::fs
