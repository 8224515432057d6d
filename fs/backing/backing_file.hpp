#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "fs/backing/handle.hpp"

namespace cistern::fs {

// An open file or directory of the backing store. All calls block, perhaps for ever. Entries that it returns
// have attributes and a fingerprint, but no id or place.
class BackingFile {
 public:
  using Expectation = std::function<bool(const Entry&)>;
  using TakeNames = BackingHandle::TakeNames;
  static constexpr size_t kListingBatch = 256;
  // Asked before every change, from any thread. It passes to what is opened from here.
  using Fence = std::shared_ptr<const std::function<bool()>>;

  BackingFile(std::shared_ptr<BackingHandle> handle, Fence fence)
      : handle_(std::move(handle)), fence_(std::move(fence)) {}

  // An empty name stands for this object itself.
  [[nodiscard]] Result<Entry> stat(const std::string& name = {}) const;
  // Those that the mount shows; or all that a file keeps when the drain writes it anew.
  enum class Xattrs { kShown, kKept };
  // Adds the user attributes and ACLs that `entry` has neither set nor removed.
  [[nodiscard]] Result<> read_xattrs(const std::string& name, Entry& entry,
                                     Xattrs which = Xattrs::kShown) const;

  // For a regular file.
  [[nodiscard]] Result<size_t> read(std::span<char> buffer, uint64_t offset) const;
  [[nodiscard]] Result<> write(std::span<const char> data, uint64_t offset) const;
  [[nodiscard]] Result<> truncate(uint64_t size) const;
  // Turns a range into a hole, or into zeros where the store has none. The size stays.
  [[nodiscard]] Result<> punch(uint64_t from, uint64_t to) const;
  // The next data, or hole, from `offset` on. Empty if there is none.
  [[nodiscard]] Result<std::optional<uint64_t>> seek(uint64_t offset, bool data) const;
  // A store may report a full disk only here.
  Result<> sync_and_close();

  // For a directory. None of these follows a symbolic link.
  [[nodiscard]] Result<BackingFile> open(const std::string& name, int flags, mode_t mode = 0) const;
  // Calls `take` with `batch` names at a time, and then with the rest.
  [[nodiscard]] Result<> list(const TakeNames& take, size_t batch = kListingBatch) const;
  // Which of the R_OK, W_OK and X_OK in `asked` the store grants this process.
  [[nodiscard]] unsigned rights(const std::string& name, unsigned asked) const;
  // A directory, a symbolic link or a special file.
  [[nodiscard]] Result<> make(const std::string& name, const Entry& entry) const;
  [[nodiscard]] Result<> link(const std::string& name, const BackingFile& to,
                              const std::string& new_name) const;
  [[nodiscard]] Result<> rename(const std::string& name, const BackingFile& to, const std::string& new_name,
                                bool replace) const;
  [[nodiscard]] Result<> remove(const std::string& name, bool directory) const;
  // Sets those of owner, extended attributes, mode and times in which `wanted` differs from `present`.
  [[nodiscard]] Result<> set_attributes(const std::string& name, const Entry& present,
                                        const Entry& wanted) const;
  [[nodiscard]] Result<> sync_names() const;

  // NFS keeps present and absent names, and attributes, for a minute. These get past that.
  void refresh() const;
  [[nodiscard]] Result<Entry> stat_uncached(const std::string& name = {}) const;
  // Both.
  [[nodiscard]] Result<Entry> stat_afresh(const std::string& name) const;
  // Uncached, and afresh only if the first answer is not the expected one.
  [[nodiscard]] Result<Entry> stat_expecting(const std::string& name, const Expectation& expected) const;
  [[nodiscard]] Result<Entry> stat_expecting(const std::string& name, uint64_t identity) const;
  [[nodiscard]] Result<BackingFile> open_existing(const std::string& name, int flags) const;

 private:
  friend class Backing;

  static Result<> check_name(const std::string& name);
  [[nodiscard]] Result<> may_change(const std::string& name = {}, const std::string& other_name = {}) const;
  [[nodiscard]] Result<> write_xattr(const std::string& name, const Entry& wanted,
                                     const std::string& key) const;

  std::shared_ptr<BackingHandle> handle_;
  Fence fence_;
};

}  // namespace cistern::fs
