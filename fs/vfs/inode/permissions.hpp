#pragma once

#include <vector>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"
#include "transport/base/error.hpp"

namespace cistern::fs {

// Whoever runs the daemon, and so does everything on the backing store. It refuses what that would refuse
// them. Other users of a mount are checked by the kernel first.
class User {
 public:
  static User of_process();
  User(uid_t uid, std::vector<gid_t> groups) : uid_(uid), groups_(std::move(groups)) {}

  [[nodiscard]] uid_t uid() const { return uid_; }
  [[nodiscard]] gid_t gid() const { return groups_.front(); }

  // `wanted` is made of R_OK, W_OK and X_OK.
  [[nodiscard]] Result<> may_access(const Entry& entry, unsigned wanted) const;
  [[nodiscard]] Result<> may_unlink(const Entry& directory, const Entry& entry) const;
  [[nodiscard]] Result<> may_set(const Entry& entry, const Change::SetAttributes& change, bool to_now) const;

  // Only a member of a file's group may give it the set-group-ID bit.
  [[nodiscard]] mode_t permitted_mode(mode_t mode, gid_t group) const;
  [[nodiscard]] bool may_use_group(gid_t group) const;
  [[nodiscard]] bool owns(const Entry& entry) const { return uid_ == 0 || uid_ == entry.uid(); }

 private:
  [[nodiscard]] unsigned rights(const Entry& entry) const;

  uid_t uid_;
  std::vector<gid_t> groups_;  // the primary one first
};

}  // namespace cistern::fs
