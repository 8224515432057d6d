#pragma once

#include "daemon/ipc/channel.hpp"
#include "tools/cistern/layer.hpp"

namespace cistern::cli {

struct PathInMount {
  std::filesystem::path mount_point;
  std::vector<std::string> names;
};

// `path` must be absolute, and without symbolic links.
std::optional<PathInMount> find_mount(const std::filesystem::path& path);
Outcome not_in_a_mount(const std::string& path);

// Sends `command` for a path in one of this user's mounts, which need not exist. A failure's message names
// it.
Outcome ask_about_path(const std::string& path, const std::string& command,
                       const std::function<void(const Json&)>& on_line);

}  // namespace cistern::cli
