#pragma once

#include <sys/statvfs.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <span>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"
#include "transport/base/error.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// What tells files apart besides their inode numbers. All of a job's nodes go by the same.
struct IdentityRule {
  bool birth_times = true;
  bool file_systems = true;
};

// The one seam to the backing store: an open file or directory, with one system call to each method. None
// follows a symbolic link. An empty name stands for the object itself.
class BackingHandle {
 public:
  using Pointer = std::unique_ptr<BackingHandle>;
  using Name = const std::string&;
  using TakeNames = std::function<Result<>(std::span<const std::string>)>;

  virtual ~BackingHandle() = default;

  [[nodiscard]] virtual Result<Entry> stat(Name name, bool uncached) const = 0;
  [[nodiscard]] virtual Result<struct statvfs> space() const = 0;
  // The same for all of one file system, on this node.
  [[nodiscard]] virtual uint64_t device() const = 0;
  [[nodiscard]] virtual bool has_birth_time() const = 0;
  // Also for all handles that are opened through it.
  virtual void set_identity_rule(IdentityRule rule) = 0;
  [[nodiscard]] virtual Result<> sync() const = 0;
  virtual Result<> close() = 0;

  [[nodiscard]] virtual Result<size_t> read(std::span<char> buffer, uint64_t offset) const = 0;
  [[nodiscard]] virtual Result<> write(std::span<const char> data, uint64_t offset) const = 0;
  [[nodiscard]] virtual Result<> truncate(uint64_t size) const = 0;
  [[nodiscard]] virtual Result<> punch(uint64_t from, uint64_t to) const = 0;
  [[nodiscard]] virtual Result<uint64_t> seek(uint64_t offset, bool data) const = 0;

  [[nodiscard]] virtual Result<Pointer> open(Name name, int flags, mode_t mode) const = 0;
  // Only once, and on a directory that was opened for reading. Only the last batch has under `batch` names.
  virtual Result<> list(const TakeNames& take, size_t batch) = 0;
  [[nodiscard]] virtual Result<> access(Name name, unsigned rights) const = 0;
  [[nodiscard]] virtual Result<> make(Name name, const Entry& entry) const = 0;
  [[nodiscard]] virtual Result<> link(Name name, const BackingHandle& to, Name new_name) const = 0;
  [[nodiscard]] virtual Result<> rename(Name name, const BackingHandle& to, Name new_name,
                                        bool replace) const = 0;
  [[nodiscard]] virtual Result<> remove(Name name, bool directory) const = 0;

  // What is not given stays. Without either time, both become the present.
  [[nodiscard]] virtual Result<> set_owner(Name name, std::optional<uid_t> user,
                                           std::optional<gid_t> group) const = 0;
  [[nodiscard]] virtual Result<> set_mode(Name name, mode_t mode) const = 0;
  [[nodiscard]] virtual Result<> set_times(Name name, std::optional<FileTime> atime,
                                           std::optional<FileTime> mtime) const = 0;

  // Each key ends with a zero byte.
  [[nodiscard]] virtual Result<std::string> list_xattrs(Name name) const = 0;
  [[nodiscard]] virtual Result<std::string> get_xattr(Name name, Name key) const = 0;
  [[nodiscard]] virtual Result<> set_xattr(Name name, Name key,
                                           const std::optional<std::string>& value) const = 0;
};

// On a real file system.
Result<BackingHandle::Pointer> open_handle(const std::filesystem::path& path, int flags);

}  // namespace cistern::fs
