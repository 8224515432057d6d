#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "fs/layer.hpp"
#include "transport/base/descriptor_budget.hpp"
#include "transport/base/unique_fd.hpp"
#include "transport/bytes/bytes.hpp"

// Files on the local disk, under one budget. All of this is thread-safe.
namespace cistern::fs {

// What space is used for, from the first to be given up to the last.
enum class EvictionClass { kOutdated, kCopy, kDrained, kHome, kUndrained };

inline uint64_t in_whole_blocks(uint64_t bytes) { return (bytes + 4095) / 4096 * 4096; }

class LocalDisk {
 public:
  // Frees some space of its use, or returns false.
  using Evictor = std::function<bool()>;

  LocalDisk(UniqueFd directory, uint64_t capacity)
      : directory_(std::move(directory)), full_capacity_(capacity), capacity_(capacity) {}

  void set_evictor(EvictionClass use, Evictor evictor) {
    evictors_.at(std::to_underlying(use)) = std::move(evictor);
  }
  // Evicts what ranks below `use` until `bytes` fit. Call it with no lock held that an evictor takes.
  [[nodiscard]] bool reserve(uint64_t bytes, EvictionClass use);
  void release(uint64_t bytes) { used_ -= bytes; }

  [[nodiscard]] uint64_t capacity() const { return capacity_; }
  [[nodiscard]] uint64_t limit_for(EvictionClass use) const {
    return use == EvictionClass::kUndrained ? capacity() : std::min(capacity(), allowance_.load());
  }
  [[nodiscard]] uint64_t used() const { return used_; }
  [[nodiscard]] Result<> sync_names() const;

  // Takes room on the disk that nobody else can, for the journal to have when the disk fills.
  void hold_in_reserve(uint64_t bytes);
  // The disk is full before the budget is. Frees the reserve, and lowers the budget to what is in use.
  void note_full_disk();
  [[nodiscard]] bool has_shrunk() const { return capacity_ < full_capacity_; }
  // Takes back the reserve and the budget, as far as the disk has room again. Blocks.
  void grow_back();

  // Evicts what it can until the disk has that much free for other programs, and takes only undrained data
  // beyond that until the next call. Blocks.
  void leave_free(uint64_t bytes);

  // What an earlier daemon has left, with the space that each takes.
  [[nodiscard]] std::map<std::string, uint64_t> find_files() const;
  // From now on files stay on the disk when their objects end.
  void keep_files() { keeps_files_ = true; }
  // For a small file of the store's own, which takes none of the budget.
  [[nodiscard]] const UniqueFd& directory() const { return directory_; }

 private:
  friend class LocalFile;
  bool evict_below(EvictionClass use);
  [[nodiscard]] std::optional<uint64_t> free_on_disk() const;
  struct Reserve {
    UniqueFd file;
    uint64_t size = 0;
  };
  void take(Reserve& reserve);

  UniqueFd directory_;
  const uint64_t full_capacity_;
  std::atomic<uint64_t> capacity_;
  // For all but undrained data.
  std::atomic<uint64_t> allowance_ = UINT64_MAX;
  Synchronized<Reserve> reserve_;
  std::atomic<uint64_t> used_ = 0;
  std::atomic<bool> keeps_files_ = false;
  std::array<Evictor, std::to_underlying(EvictionClass::kUndrained)> evictors_;
};

// A sparse file, and the reserved space that it has taken over. Both go with the object.
class LocalFile {
 public:
  LocalFile(LocalDisk& local_disk, std::string name) : local_disk_(local_disk), name_(std::move(name)) {}
  LocalFile(const LocalFile&) = delete;
  ~LocalFile();

  // Makes the file on first use. The descriptor is shared, and closes with its last user.
  Result<std::shared_ptr<const UniqueFd>> open();
  [[nodiscard]] bool is_open() const;
  void charge(uint64_t reserved) { charged_ += reserved; }
  // For one of `find_files`.
  void take_over(uint64_t bytes);
  // Makes this, before its first use, a further name of `other` in the same store.
  Result<> link_to(const LocalFile& other);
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
};

// Bytes ready to be sent, which stay valid as long as the slice: in a file, in memory, or else zeros.
struct Slice {
  std::shared_ptr<const void> pin;
  std::shared_ptr<const UniqueFd> file;
  uint64_t file_offset = 0;
  const char* memory = nullptr;
  size_t size = 0;

  static Slice of(const Bytes& bytes) {
    return {.pin = bytes.owner, .memory = bytes.view.data(), .size = bytes.size()};
  }
  [[nodiscard]] Slice part(size_t offset, size_t length) const;
  // Blocks if the bytes are in a file. Not for zeros.
  [[nodiscard]] Result<Bytes> load(BufferPool& pool) const;
};

}  // namespace cistern::fs
