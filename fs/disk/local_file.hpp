#pragma once

#include <filesystem>
#include "fs/disk/local_disk.hpp"

namespace cistern::fs {

// A sparse file, and the reserved space that it has taken over. Both go with the object, by the disk's
// Deleter.
class LocalFile {
 public:
  LocalFile(LocalDisk& local_disk, std::string name) : local_disk_(local_disk), name_(std::move(name)) {}
  LocalFile(const LocalFile&) = delete;
  ~LocalFile();

  // Makes the file on first use. The descriptor is shared, and closes with its last user.
  Result<std::shared_ptr<const UniqueFd>> open();
  // Null unless someone has it open. Never blocks.
  [[nodiscard]] std::shared_ptr<const UniqueFd> if_open() const { return state_.lock()->descriptor.lock(); }
  [[nodiscard]] LocalDisk& disk() const { return local_disk_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  void charge(uint64_t reserved) { charged_ += reserved; }
  // For one of `find_files`.
  void take_over(uint64_t bytes);
  // Makes this, before its first use, a further name of `other` in the same store.
  Result<> link_to(const LocalFile& other);
  // Makes this a symbolic link, unless it has been made.
  Result<> point_to(const std::filesystem::path& target);
  // Writes past the page cache, which saves allocating and filling it. Returns false if the disk or the
  // bytes' alignment rule that out. The file must have been opened.
  [[nodiscard]] bool write_directly(std::string_view bytes, uint64_t offset) const;
  // Frees a range. Never for a file that the kernel was handed: a mapping of it would turn to zeros.
  Result<> punch(uint64_t offset, uint64_t length);
  // The same for a range that was never charged.
  Result<> clear(uint64_t offset, uint64_t length);

 private:
  LocalDisk& local_disk_;
  std::string name_;
  std::atomic<uint64_t> charged_ = 0;
  struct State {
    std::weak_ptr<const UniqueFd> descriptor;
    bool made = false;
  };
  Synchronized<State> state_;
  std::mutex opening_;
};

}  // namespace cistern::fs
