#pragma once

#include <sys/statvfs.h>

#include <filesystem>
#include <set>

#include "fs/backing/backing_file.hpp"
#include "fs/backing/hidden_names.hpp"
#include "fs/backing/traits.hpp"

namespace cistern::fs {

// Names from the backing directory down.
using Path = std::vector<std::string>;

// The backing directory. It is opened once, before mounting, and never reached by its path again.
class Backing {
 public:
  static Result<Backing> open(const std::filesystem::path& path);
  Backing(BackingFile root, uint64_t inode_number, Traits traits)
      : root_(std::move(root)), inode_number_(inode_number), traits_(traits) {}

  // The same directory, in which a change fails with ETIMEDOUT unless `permitted` says otherwise just before.
  [[nodiscard]] Backing fenced(std::function<bool()> permitted) const;

  // Follows no symbolic link and no "..", so it stays inside. With `afresh`, past what NFS has cached.
  [[nodiscard]] Result<BackingFile> directory(std::span<const std::string> path, bool afresh = false) const;
  [[nodiscard]] Result<struct statvfs> space() const;
  void set_identity_rule(IdentityRule rule) const;
  // With its birth time and without. Empty if `path` is on another file system.
  [[nodiscard]] std::set<uint64_t> identities_of(const std::filesystem::path& path) const;
  [[nodiscard]] uint64_t inode_number() const { return inode_number_; }
  [[nodiscard]] const Traits& traits() const { return traits_; }

 private:
  BackingFile root_;
  uint64_t inode_number_;
  Traits traits_;
};

// Whether trying again may help: the store is full, failing or away, rather than holding something else.
bool is_transient(const Error& error);

}  // namespace cistern::fs
