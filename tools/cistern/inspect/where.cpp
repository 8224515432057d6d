#include "daemon/text/sizes.hpp"
#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"
#include "tools/cistern/client/paths.hpp"

namespace cistern::cli {
namespace {

void print_location(const Json& where) {
  const auto size = [](const Json& object, const char* key) {
    return format_size(object.value(key, uint64_t{0}));
  };
  const uint64_t files = where.value("files", uint64_t{0});
  fmt::print("{}: {}{}, {}\n", where.value("path", ""), size(where, "bytes"),
             files == 1 ? "" : fmt::format(" in {} files", files),
             where.at("state") == "drained" ? "drained: on the backing store"
             : where.at("state") == "lost"  ? "lost: some of it has no copy left; see `cistern drain`"
             : where.at("state") == "copied"
                 ? "copied: on several nodes, and not yet on the backing store as it is here"
                 : "buffered: not yet on the backing store as it is here");
  for (const Json& node : where.at("nodes")) {
    fmt::print("  rank {}, tier {}: {} written there, {} cached\n", node.value("rank", 0),
               node.value("tier", 0), size(node, "written_bytes"), size(node, "cached_bytes"));
  }
  if (where.at("nodes").empty()) fmt::print("  on no node\n");
}

int show_location(const std::vector<std::string>& paths, bool as_json) {
  int status = kDone;
  Json all = Json::array();
  for (const std::string& path : paths) {
    Json where{{"path", printable(path)}};
    const Outcome outcome = ask_about_path(
        path, "where", [&](const Json& line) { where.update(line.value("where", Json::object())); });
    status = std::max(status, conclude(outcome));
    if (outcome.status != kDone || !where.contains("state")) continue;
    if (!as_json) print_location(where);
    all.push_back(std::move(where));
  }
  if (as_json) fmt::print("{}\n", all.dump());
  return status;
}

}  // namespace

Command add_where(CLI::App& app) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  const auto as_json = std::make_shared<bool>();
  CLI::App* const parser =
      app.add_subcommand("where", "Show which nodes hold a file or tree, and whether it has drained");
  parser->footer("cistern where /tmp/data/run1/checkpoint-500");
  parser->add_option("PATH", *paths, "A file, or a directory and all below it, in a mount")
      ->required()
      ->type_name("");
  parser->add_flag("--json", *as_json, "Print one line of JSON: a list with an object for each path");
  return {parser, [=] { return show_location(*paths, *as_json); }};
}

}  // namespace cistern::cli
