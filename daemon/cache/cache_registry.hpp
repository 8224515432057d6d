#pragma once

#include <filesystem>

#include "daemon/ipc/json.hpp"
#include "transport/base/unique_fd.hpp"

// The user's caches on this host, each with a small file in one private folder. All of this blocks.
namespace cistern::daemon {

struct RegisteredCache {
  // These four are keys. `family` is that of the named folder or of the scratch folder that it is in.
  std::string host;
  std::string store;
  std::string family;
  std::string job;
  // The caches with the same key have one size between them; empty for none.
  std::string budget;
  uint64_t device = 0;
  uint64_t size = 0;
  bool is_sized_by_user = false;
  bool lasts = false;
  uint64_t used = 0;
  // Of that, what it has read from the store and what is undrained.
  uint64_t needed = 0;
  double written_at = 0;

  // As --cache would name it.
  std::filesystem::path folder;
  bool is_live = false;

  // Whether it reads what `other` has cached.
  [[nodiscard]] bool reads_from(const RegisteredCache& other) const {
    return other.folder != folder && other.store == store &&
           (other.is_live ? other.job != job : other.family == family);
  }
};
CISTERN_JSON(RegisteredCache, host, store, family, job, budget, device, size, is_sized_by_user, lasts, used,
             needed, written_at)

// Those in use, and those that still have chunks; the latest first.
std::vector<RegisteredCache> registered_caches();
// Whether a job that still runs reads from the cache in that folder.
bool is_read_by_others(const std::filesystem::path& folder);
// The same, or its own mount still lives, though it may be between two daemons.
bool is_wanted(const std::filesystem::path& folder);
// See Neighbours.
UniqueFd open_chunk_locks();

// A cache counts as in use for as long as this lives, or a copy of its descriptor.
class CacheRegistration {
 public:
  explicit CacheRegistration(RegisteredCache cache);

  [[nodiscard]] const RegisteredCache& cache() const { return cache_; }
  [[nodiscard]] const UniqueFd& file() const { return file_; }
  void note_space(uint64_t used, uint64_t needed);

 private:
  void write();

  RegisteredCache cache_;
  UniqueFd file_;
};

}  // namespace cistern::daemon
