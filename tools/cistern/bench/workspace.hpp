#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "tools/cistern/layer.hpp"
#include "transport/base/error.hpp"
#include "transport/base/time.hpp"

namespace cistern::cli::bench {

using Paths = std::vector<std::filesystem::path>;

// The folder with a run's files. From its making on, a signal fails every read, write and sleep with
// ECANCELED, so that it is cleared away.
class Workspace {
 public:
  // With `keep`, datasets are where later runs find them, and stay.
  static Result<Workspace> make(const std::filesystem::path& directory, bool keep);
  Workspace(Workspace&& other) noexcept
      : own_(std::exchange(other.own_, {})), datasets_(std::move(other.datasets_)) {}
  ~Workspace();

  // Writes those of the files that are not there yet.
  [[nodiscard]] Result<Paths> dataset(uint64_t files, uint64_t file_bytes) const;
  [[nodiscard]] std::filesystem::path own_file(uint64_t number) const {
    return own_ / std::to_string(number);
  }
  // Deletes all that is not kept.
  void clear() const;

 private:
  Workspace(std::filesystem::path own, std::filesystem::path datasets)
      : own_(std::move(own)), datasets_(std::move(datasets)) {}

  std::filesystem::path own_;
  std::filesystem::path datasets_;
};

// With bytes that neither compress nor repeat.
Result<> write_file(const std::filesystem::path& path, uint64_t bytes, bool sync);
// Tells `progress` of each block.
Result<> read_file(const std::filesystem::path& path, const std::function<void(size_t)>& progress);
Result<> sleep_until(Instant end);
// Else a dataset that fits in memory would never be read from the file system again.
void evict(const std::filesystem::path& path);

}  // namespace cistern::cli::bench
