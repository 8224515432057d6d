#include "tools/cistern/cache/list_request.hpp"

#include <poll.h>
#include <sys/stat.h>

#include <climits>

#include "daemon/lists/list_text.hpp"
#include "daemon/options/options.hpp"
#include "tools/cistern/client/paths.hpp"

namespace cistern::cli {
namespace filesystem = std::filesystem;
namespace {

constexpr size_t kListLineSize = 64 << 10U;

std::string as_prefix(const filesystem::path& folder) { return folder / ""; }

std::string name_of_list(const std::string& file) { return file == "-" ? "standard input" : printable(file); }

}  // namespace

Result<ListRequest> ListRequest::open(const Json& request, const filesystem::path& base,
                                      const filesystem::path& anchor) {
  const auto mount = anchor.empty() ? std::nullopt : find_mount(resolve_mount_point(anchor));
  if (!mount) return fail(ENODEV, "{}", not_in_a_mount(anchor).message);
  std::string backing;
  const Outcome asked = ask_daemon(mount->mount_point, {{"command", "places"}}, [&](const Json& line) {
    backing = from_printable(line.value("backing", ""));
  });
  LET(ControlEndpoint endpoint, ControlEndpoint::find(mount->mount_point));
  auto daemon = endpoint.connect();
  if (asked.status != kDone || !daemon)
    return fail(ENODEV, "{}", asked.status != kDone ? asked.message : "the daemon has gone");
  ListRequest opened(std::move(endpoint), std::move(*daemon));
  opened.base_ = as_prefix(resolve_mount_point(base));
  opened.mount_point_ = as_prefix(mount->mount_point);
  opened.backing_ = as_prefix(backing);
  opened.send(request);
  return opened;
}

std::optional<std::string_view> ListRequest::below_a_top(std::string_view absolute) const {
  for (const std::string_view top : {std::string_view(mount_point_), std::string_view(backing_)}) {
    if (absolute.starts_with(top)) return absolute.substr(top.size());
    if (absolute == top.substr(0, top.size() - 1)) return "";
  }
  return std::nullopt;
}

// A ".." inside the mount is left to the daemon, which knows the links.
Result<std::string> ListRequest::from_top(std::string_view path) {
  if (path.size() >= PATH_MAX) return fail(ENAMETOOLONG);
  const std::string absolute = path.starts_with('/') ? std::string(path) : base_ + std::string(path);
  const bool climbs = absolute.contains("/../") || absolute.ends_with("/..");
  const auto below = below_a_top(absolute);
  if (below && (!climbs || below_a_top(filesystem::path(absolute).lexically_normal().native())))
    return std::string(*below);
  const size_t name_start = absolute.rfind('/') + 1;
  const auto [folder, is_new] = real_folders_.try_emplace(absolute.substr(0, name_start));
  if (is_new) folder->second = as_prefix(resolve_mount_point(folder->first));
  for (const bool follows : {false, true}) {
    const std::string real = folder->second + absolute.substr(name_start);
    const std::string found = follows ? resolve_mount_point(real) : filesystem::path(real).lexically_normal();
    if (const auto inside = below_a_top(found)) return std::string(*inside);
  }
  return fail(EXDEV, "{} is not in the mount {}", printable(path),
              printable(std::string_view(mount_point_).substr(0, mount_point_.size() - 1)));
}

// Through the mount if this process sees it, which one outside `run --in-place` does not.
bool ListRequest::exists(std::string_view path) {
  const auto inside = from_top(path);
  struct stat status{};
  return inside && ::lstat((mount_point_ + *inside).c_str(), &status) == 0;
}

Result<> ListRequest::add(const ListLine& line) {
  LET(const std::string path, from_top(line.path));
  fmt::format_to(std::back_inserter(unsent_), "{} {} {}\n", line.number,
                 line.weight ? fmt::to_string(*line.weight) : "-", printable(path));
  if (unsent_.size() >= kListLineSize) send({{"list", std::exchange(unsent_, {})}});
  return {};
}

Result<ListNotes> ListRequest::add_all(const std::string& file, std::string_view text,
                                       const std::function<void(ListLine&)>& see) {
  auto notes = parse_list(
      text, [this](std::string_view path) { return exists(path); },
      [&](ListLine& line) {
        if (see) see(line);
        return add(line);
      });
  if (!notes) return fail(EINVAL, "{}: {}", name_of_list(file), notes.error().text());
  for (const std::string& remark : notes->remarks)
    complain(fmt::format("{}: {}", name_of_list(file), remark));
  return notes;
}

// If the daemon has gone, waiting for its answer will say so.
void ListRequest::send(const Json& line) {
  pollfd socket{daemon_.socket().get(), POLLOUT, 0};
  for (bool listens = daemon_.send(line); listens && daemon_.has_unsent(); listens = daemon_.flush())
    ::poll(&socket, 1, -1);
}

Outcome ListRequest::finish(const LineHandler& on_line) {
  send({{"list", std::exchange(unsent_, {})}});
  send({{"end", true}});
  return await_outcome(daemon_, endpoint_, on_line, nullptr);
}

void declare_list_arguments(CLI::App& command, ListArguments& arguments) {
  command
      .add_option("MOUNTPOINT", arguments.mount_point,
                  "The mount, or a folder in it; relative paths in FILE start there")
      ->required()
      ->type_name("");
  command
      .add_option(
          "FILE", arguments.file,
          "A path on each line, perhaps with a weight after a comma, semicolon or tab; - for standard input")
      ->required()
      ->type_name("");
}

Result<std::string> read_list(const std::string& file) {
  auto text = read_list_text(file);
  if (!text) return fail(text.error(), "{}: {}", name_of_list(file), text.error().text());
  return text;
}

int conclude_list(const std::string& file, Result<Outcome> outcome) {
  if (!outcome) return conclude({kFailed, outcome.error().text()});
  if (outcome->message.starts_with("line "))
    outcome->message = fmt::format("{}: {}", name_of_list(file), outcome->message);
  return conclude(*outcome);
}

}  // namespace cistern::cli
