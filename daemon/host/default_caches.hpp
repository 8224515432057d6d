#pragma once

#include <filesystem>
#include <vector>

#include "daemon/layer.hpp"

namespace cistern::daemon {

// The folders in which a default cache may go, best first: `given`, or else those of the job and the machine.
std::vector<std::filesystem::path> scratch_folders(const std::string& given);

// This user's default caches in any of them whose daemon did not end well, as --cache would name them.
std::vector<std::filesystem::path> find_dead_caches(const std::string& given);

// Jobs that name one folder at the same time each have a cache of their own, in a *partition*. Partition 1 is
// that folder.
constexpr size_t kMaxCachePartitions = 256;
std::filesystem::path partition_in(const std::filesystem::path& named, size_t number);
std::filesystem::path named_folder_of(const std::filesystem::path& partition);
// Those that have been used, but always the first.
std::vector<std::filesystem::path> partitions_in(const std::filesystem::path& named);

// Whether a daemon has the cache in that folder.
bool is_cache_in_use(const std::filesystem::path& folder);
bool was_left_by_dead_daemon(const std::filesystem::path& folder);
bool is_locked(const std::filesystem::path& file);

// In a further cache of a node: a link to the folder of the one that has its journal and its writes.
constexpr const char* kMainCacheLink = "main";
// `given` is a --cache, perhaps with a size.
std::string main_cache_of(const std::string& given);

}  // namespace cistern::daemon
