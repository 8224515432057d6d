#pragma once

#include <vector>

#include "meta/journal/entry.hpp"
#include "transport/runtime/error.hpp"

namespace cistern {

// Whoever runs the daemon, who is also the only one who can use the mount.
//
// It refuses only what the backing store is sure to refuse. Mode bits can't prove that an ACL does not grant
// access, since they hold the ACL's mask in place of the group's rights.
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

 private:
  [[nodiscard]] bool owns(const Entry& entry) const { return uid_ == 0 || uid_ == entry.uid(); }

  uid_t uid_;
  std::vector<gid_t> groups_;  // the primary one first
};

}  // namespace cistern
