#pragma once

#include "daemon/node/node.hpp"

// What a program's system calls come to, without a kernel in between. These run in the daemon.
#include "test/simulation/layer.hpp"

namespace cistern::simulation {

struct FileWrite {
  std::string path;
  std::string bytes;
  // In place; else the file is made or truncated.
  std::optional<uint64_t> offset;
  bool syncs = false;
  // Called before the first call from which on the file may count as closed.
  std::function<void()> closing;
};

Async<HandlePtr> open_file(Node& node, std::filesystem::path path, int flags);
Async<std::string> read_range(Node& node, HandlePtr handle, uint64_t offset, size_t size);
Async<> close_file(Node& node, HandlePtr handle);
// By `flock`, until it is closed.
Async<> lock_file(Node& node, HandlePtr handle);

Async<> write_file(Node& node, FileWrite writing);
Async<> append_to_file(Node& node, std::string path, std::string bytes);
Async<> link_path(Node& node, std::string from, std::string to);
Async<std::string> read_file(Node& node, std::string path);
Async<> make_directory(Node& node, std::string path);
Async<> remove_path(Node& node, std::string path);
Async<> rename_path(Node& node, std::string from, std::string to);

}  // namespace cistern::simulation
