#pragma once

#include <sys/statvfs.h>

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "meta/journal/entry.hpp"
#include "transport/runtime/descriptor.hpp"

// Every call on the backing store's files. All of them block, perhaps for ever.
namespace cistern {

// Names from the backing directory down.
using Path = std::vector<std::string>;

// A fresh name for something that the drain builds or takes apart out of sight.
std::string hidden_name();
// Names that the mount neither shows nor lets anyone make.
bool is_reserved(const Place& place);

// An open file or directory. Entries that it returns have attributes and a stamp, but no id or place.
class BackingFile {
 public:
  explicit BackingFile(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  [[nodiscard]] Result<Entry> stat(const std::string& name = {}) const;

  // For a regular file.
  [[nodiscard]] Result<size_t> read(std::span<char> buffer, uint64_t offset) const;
  [[nodiscard]] Result<> write(std::span<const char> data, uint64_t offset) const;
  [[nodiscard]] Result<> truncate(uint64_t size) const;
  // A store may report a full disk only here.
  Result<> sync_and_close();

  // For a directory. None of these follows a symbolic link.
  [[nodiscard]] Result<BackingFile> open(const std::string& name, int flags, mode_t mode = 0) const;
  [[nodiscard]] Result<std::vector<std::string>> names() const;
  [[nodiscard]] Result<> make_directory(const std::string& name, mode_t mode) const;
  [[nodiscard]] Result<> make_symlink(const std::string& name, const std::string& target) const;
  [[nodiscard]] Result<> rename(const std::string& name, const BackingFile& to, const std::string& new_name,
                                bool replace) const;
  [[nodiscard]] Result<> remove(const std::string& name, bool directory) const;
  // Sets those of mode, owner and times in which `wanted` differs from `present`.
  [[nodiscard]] Result<> set_attributes(const std::string& name, const Entry& present,
                                        const Entry& wanted) const;
  [[nodiscard]] Result<> sync_names() const;

 private:
  friend class Backing;
  Descriptor descriptor_;
};

// The backing directory. It is opened once, before mounting, and never reached by its path again.
class Backing {
 public:
  static Result<Backing> open(const std::filesystem::path& path);

  // Follows no symbolic link and no "..", so it stays inside.
  [[nodiscard]] Result<BackingFile> directory(std::span<const std::string> path) const;
  [[nodiscard]] Result<struct statvfs> space() const;
  // Empty if `path` is on another file system.
  [[nodiscard]] std::optional<uint64_t> identity_of(const std::filesystem::path& path) const;
  [[nodiscard]] uint64_t inode_number() const { return inode_number_; }

 private:
  Backing(BackingFile root, uint64_t inode_number) : root_(std::move(root)), inode_number_(inode_number) {}
  BackingFile root_;
  uint64_t inode_number_;
};

// Whether trying again may help: the store is full, failing or away, rather than holding something else.
bool is_transient(const Error& error);

}  // namespace cistern
