#include "tools/cistern/client/paths.hpp"

#include "tools/cistern/client/client.hpp"

namespace cistern::cli {
namespace filesystem = std::filesystem;
std::optional<PathInMount> find_mount(const filesystem::path& path) {
  const auto answers = [](const ControlEndpoint& one) { return one.connect().has_value(); };
  for (const bool in_any_view : {false, true}) {
    std::vector<std::string> names;
    for (filesystem::path top = path; top.has_relative_path(); top = top.parent_path()) {
      const auto found = in_any_view ? ControlEndpoint::find(top) : fail(ENOENT);
      const bool is_mount =
          found ? answers(*found) : std::ranges::any_of(ControlEndpoint::in_sight(top), answers);
      // A link to a mount point is not that mount.
      if (is_mount && resolve_mount_point(top) == top) return PathInMount{top, names};
      if (top.has_filename()) names.insert(names.begin(), top.filename());
    }
  }
  return std::nullopt;
}

Outcome not_in_a_mount(const std::string& path) {
  return {kFailed,
          fmt::format("{} is in none of your Cistern mounts; give a path in one, on one of the job's nodes",
                      printable(path))};
}

namespace {

// A symbolic link stands for itself too, since it may be what has changed.
std::vector<PathInMount> meanings(const std::string& path) {
  std::error_code error;
  const filesystem::path absolute = filesystem::absolute(path, error);
  const filesystem::path itself =
      (filesystem::weakly_canonical(absolute.parent_path(), error) / absolute.filename()).lexically_normal();
  std::vector<PathInMount> found;
  for (const filesystem::path& meaning : {itself, resolve_mount_point(path)}) {
    auto in_mount = find_mount(meaning);
    if (in_mount && (found.empty() || found[0].names != in_mount->names))
      found.push_back(std::move(*in_mount));
  }
  return found;
}

}  // namespace

Outcome ask_about_path(const std::string& path, const std::string& command,
                       const std::function<void(const Json&)>& on_line) {
  const auto found = path.empty() ? std::vector<PathInMount>() : meanings(path);
  if (found.empty()) return not_in_a_mount(path);
  for (const PathInMount& meaning : found) {
    const Outcome outcome =
        ask_daemon(meaning.mount_point, {{"command", command}, {"path", to_json(meaning.names)}}, on_line);
    if (outcome.status != kDone)
      return {outcome.status, fmt::format("{}: {}", printable(path), outcome.message)};
  }
  return {};
}

}  // namespace cistern::cli
