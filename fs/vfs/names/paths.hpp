#pragma once

#include "fs/backing/backing.hpp"
#include "meta/shard/directory_client.hpp"

// Walks through the mount for the `cistern` command, which gives paths where the kernel gives inodes.
namespace cistern::fs {

AncestorChain below(const AncestorChain& directory, const Entry& child);
// The object at `path`, and its ancestors. With `recheck`, each is first compared with the backing store.
Async<AncestorChain> resolve_path(DirectoryClient& names, const Path& path, bool recheck);
// Calls `visit` with one page of a directory after another.
Async<> for_each_page(DirectoryClient& names, const AncestorChain& directory,
                      std::function<Async<>(const std::vector<Entry>&)> visit);
// Makes all nodes see what the backing store has at and below `path`.
Async<> refresh_path(Loop& loop, DirectoryClient& names, const Path& path);

}  // namespace cistern::fs
