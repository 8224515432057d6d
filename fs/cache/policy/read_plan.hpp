#pragma once

#include <array>
#include <span>
#include <unordered_map>
#include <vector>

#include "fs/cache/policy/chunk.hpp"

namespace cistern::fs {

// What a node has said that it will read: files in order, perhaps several times, or else their weights. It
// follows the readers, who may be a little out of order, skip some, or start in the middle.
class ReadPlan {
 public:
  ReadPlan() = default;
  // With `weights`, which is as long as `files`, their order means nothing.
  ReadPlan(std::span<const PathHash> files, std::vector<float> weights);

  [[nodiscard]] bool is_ordered() const { return !done_.empty(); }
  // The higher, the sooner it is needed, or the weightier it is; 0 if it is not.
  [[nodiscard]] double need(PathHash file) const { return need_after(file, 0); }
  // The same, for after its next read.
  [[nodiscard]] double later_need(PathHash file) const { return need_after(file, 1); }
  // What is listed as `link` is cached as `target`.
  void add_alias(PathHash target, PathHash link);

  void note_read(PathHash file);
  [[nodiscard]] bool is_past(size_t position) const;
  // Where the readers are.
  [[nodiscard]] size_t cursor() const { return cursor_; }
  [[nodiscard]] size_t reads() const { return reads_; }

 private:
  // By how many places a read may be late.
  static constexpr size_t kSlack = 8192;
  using Occurrence = std::pair<PathHash, uint32_t>;

  [[nodiscard]] std::span<const Occurrence> occurrences_of(PathHash file) const;
  [[nodiscard]] double need_after(PathHash file, size_t reads) const;

  std::vector<Occurrence> occurrences_;  // sorted
  std::vector<float> weights_;
  std::unordered_map<PathHash, PathHash> aliases_;
  std::vector<bool> done_;
  size_t reads_ = 0;
  size_t first_undone_ = 0;
  std::array<size_t, 31> latest_{};
  size_t cursor_ = 0;
};

}  // namespace cistern::fs
