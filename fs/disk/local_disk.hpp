#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "fs/disk/deleter.hpp"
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

  LocalDisk(UniqueFd directory, uint64_t capacity);

  ~LocalDisk() { deleter_.run(); }

  void set_evictor(EvictionClass use, Evictor evictor) {
    evictors_.at(std::to_underlying(use)) = std::move(evictor);
  }
  // Evicts what ranks below `use` until `bytes` fit. Blocks.
  [[nodiscard]] bool reserve(uint64_t bytes, EvictionClass use);
  // Evicts what it can until that many bytes are free. It asks again after each, which may take long. Blocks.
  void make_room(const std::function<uint64_t()>& wanted);
  // Only if they fit already. Never blocks.
  [[nodiscard]] bool try_reserve(uint64_t bytes, EvictionClass use = EvictionClass::kOutdated);
  Deleter& deleter() { return deleter_; }
  void release(uint64_t bytes) { used_ -= bytes; }

  [[nodiscard]] uint64_t capacity() const { return std::min(capacity_.load(), claim_.load()); }
  [[nodiscard]] uint64_t limit_for(EvictionClass use) const {
    return use == EvictionClass::kUndrained ? capacity() : std::min(capacity(), allowance_.load());
  }
  [[nodiscard]] uint64_t used() const { return used_; }
  // Before a write of new blocks to one of its files, where that makes it faster.
  void prepare_write(const UniqueFd& file, uint64_t offset, uint64_t length) const;
  // Of the files in `folder`, which is relative to its own.
  [[nodiscard]] Result<> sync_names(const std::string& folder = ".") const;

  // Takes room on the disk that nobody else can, for the journal to have when the disk fills.
  void hold_in_reserve(uint64_t bytes);
  // The disk is full before the budget is. Frees the reserve, and lowers the budget to what is in use.
  void note_full_disk();
  // It would not make a file for written bytes.
  std::atomic<bool> refuses_blobs = false;
  [[nodiscard]] bool has_shrunk() const { return capacity_ < full_capacity_; }
  // Takes back the reserve and the budget, as far as the disk has room again. Blocks.
  void grow_back();

  // Evicts what it can until the disk has that much free for other programs, and takes only undrained data
  // beyond that until the next call. Blocks.
  void leave_free(uint64_t bytes);
  // Its part of a budget that it shares with other caches. Evicts what it can of the rest. Blocks.
  void set_claim(uint64_t bytes);

  // What an earlier daemon has left, with the space that each takes.
  [[nodiscard]] std::map<std::string, uint64_t> find_files() const;
  // From now on files stay on the disk when their objects end.
  void keep_files() { keeps_files_ = true; }
  // For a small file of the store's own, which takes none of the budget.
  [[nodiscard]] const UniqueFd& directory() const { return directory_; }

 private:
  friend class LocalFile;
  // Only what ranks below `use`. Returns false if that runs out.
  bool evict_until(const std::function<bool()>& is_enough, EvictionClass use = EvictionClass::kUndrained);
  bool evict_below(EvictionClass use);
  [[nodiscard]] std::optional<uint64_t> free_on_disk() const;
  struct Reserve {
    UniqueFd file;
    uint64_t size = 0;
  };
  void take(Reserve& reserve);

  UniqueFd directory_;
  const bool is_ext4_;
  const uint64_t full_capacity_;
  std::atomic<uint64_t> capacity_;
  std::atomic<uint64_t> claim_ = UINT64_MAX;
  // For all but undrained data.
  std::atomic<uint64_t> allowance_ = UINT64_MAX;
  Synchronized<Reserve> reserve_;
  std::atomic<uint64_t> used_ = 0;
  std::atomic<bool> keeps_files_ = false;
  std::array<Evictor, std::to_underlying(EvictionClass::kUndrained)> evictors_;
  // Odd while a thread evicts. With a mutex, one that evicts much would keep the others waiting throughout.
  std::atomic<uint32_t> eviction_turn_ = 0;
  Deleter deleter_;
};

}  // namespace cistern::fs
