#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "daemon/layer.hpp"
#include "transport/base/error.hpp"

// Where the cache goes, and how large it is, when the user has not said.
namespace cistern::daemon {

// A private folder in `given`; or else in the first scratch directory that is on no network file system, and
// in none of `avoid`.
Result<std::filesystem::path> find_local_scratch(const std::string& given,
                                                 const std::vector<std::filesystem::path>& avoid);
// Removes from such a folder what killed daemons and ended allocations had cached of reads; and, after a
// week, all that is of no worth.
void clear_old_files(const std::filesystem::path& folder);
// Empty for a network file system.
std::optional<std::string_view> local_file_system(const std::filesystem::path& directory);
// By the files that are directly in it.
uint64_t space_taken_in(const std::filesystem::path& directory);
bool outlasts_reboot(const std::filesystem::path& directory);
// 80% of the free space, and of the `reusable` bytes that the cache has there already; in memory, at most a
// quarter of what the job may use.
Result<uint64_t> default_cache_size(const std::filesystem::path& directory, uint64_t reusable);

}  // namespace cistern::daemon
