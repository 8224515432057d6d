#pragma once

#include "daemon/cache/cache_directory.hpp"

// Caches that no daemon is using. All of this blocks.
namespace cistern::daemon {

// Empty if it is no cache, or is in use.
std::optional<CacheDirectory> open_if_idle(const std::filesystem::path& folder);
// Returns whether it could.
bool drop_chunks_in(const std::filesystem::path& folder);
// Of ended jobs whose caches were kept only for the sake of others, which have ended too.
void drop_unread_chunks();

}  // namespace cistern::daemon
