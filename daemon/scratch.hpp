#pragma once

#include <filesystem>
#include <vector>

#include "transport/runtime/error.hpp"

// Where the cache goes, and how large it is, when the user has not said.
namespace cistern {

// A private folder in the first scratch directory that is on no network file system, and in none of `avoid`.
Result<std::filesystem::path> find_local_scratch(const std::vector<std::filesystem::path>& avoid);
// 80% of the free space; in memory, at most a quarter of what the job may use.
Result<uint64_t> default_cache_size(const std::filesystem::path& directory);

bool is_within(const std::filesystem::path& path, const std::filesystem::path& directory);

}  // namespace cistern
