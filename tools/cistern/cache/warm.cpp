#include <sys/stat.h>

#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"
#include "tools/cistern/cache/list_request.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {
namespace filesystem = std::filesystem;
namespace {

struct WarmOptions {
  std::vector<std::string> paths;
  std::optional<std::string> list;
  bool everywhere = false;
  bool as_json = false;

  [[nodiscard]] Json request() const { return {{"command", "warm"}, {"everywhere", everywhere}}; }
};

// Only a list's own paths can say which mount is meant.
filesystem::path first_path_in(std::string_view text) {
  filesystem::path first;
  const auto exists = [](std::string_view path) {
    struct stat status{};
    return ::lstat(std::string(path).c_str(), &status) == 0;
  };
  std::ignore = parse_list(text, exists, [&](const ListLine& line) {
    first = line.path;
    return fail(ECANCELED);
  });
  return first.empty() ? "." : first;
}

Result<ListRequest> request_list(const WarmOptions& options, const std::string& file) {
  LET(const std::string text, read_list(file));
  const filesystem::path base = options.paths.empty() ? "." : options.paths.front();
  LET(ListRequest request,
      ListRequest::open(options.request(), base, options.paths.empty() ? first_path_in(text) : base));
  TRY(request.add_all(file, text));
  return request;
}

// One for each mount.
Result<std::vector<ListRequest>> request_all(const WarmOptions& options) {
  std::vector<ListRequest> requests;
  if (options.list) {
    LET(ListRequest request, request_list(options, *options.list));
    requests.push_back(std::move(request));
    return requests;
  }
  for (const std::string& path : options.paths) {
    const ListLine line{.path = path};
    if (!path.empty() &&
        std::ranges::any_of(requests, [&](ListRequest& request) { return request.add(line).has_value(); }))
      continue;
    LET(ListRequest request, ListRequest::open(options.request(), ".", path));
    TRY(request.add(line));
    requests.push_back(std::move(request));
  }
  return requests;
}

void print_tally(const Json& total, double seconds) {
  const auto count = [&](const char* key) { return total.at(key).get<uint64_t>(); };
  fmt::print("{} file{}, {}: {} loaded in {}, {} cached already\n", count("files"),
             count("files") == 1 ? "" : "s", format_size(count("bytes")), format_size(count("loaded_bytes")),
             format_duration(seconds), format_size(count("present_bytes")));
  if (count("unfitting_bytes") == 0) return;
  std::fflush(stdout);
  complain(fmt::format("{} did not fit, and will be read from elsewhere; give a larger --cache to keep all",
                       format_size(count("unfitting_bytes"))));
}

Result<Outcome> warm(const WarmOptions& options) {
  if (options.list ? options.paths.size() > 1 : options.paths.empty())
    return Outcome{kWrongUsage,
                   "give the files and folders to load; or --from-list, and at most the folder at which its "
                   "paths start"};
  const Instant began = Clock::now();
  LET(std::vector<ListRequest> requests, request_all(options));
  Json total{
      {"files", 0U}, {"bytes", 0U}, {"loaded_bytes", 0U}, {"present_bytes", 0U}, {"unfitting_bytes", 0U}};
  Outcome worst;
  for (ListRequest& request : requests) {
    bool has_ended = false;
    const Outcome outcome = request.finish([&](const Json& line) {
      if (!line.contains("warmed")) return;
      has_ended = true;
      for (const auto& sum : total.items())
        sum.value() = sum.value().get<uint64_t>() + line.at("warmed").value(sum.key(), uint64_t{0});
    });
    if (!has_ended) return fail(EIO, "the daemon has ended before all was loaded");
    if (worst.status == kDone) worst = outcome;
  }
  if (options.as_json) fmt::print("{}", to_line(total));
  if (!options.as_json && (worst.status == kDone || total.at("files") > 0))
    print_tally(total, std::chrono::duration<double>(Clock::now() - began).count());
  return worst;
}

}  // namespace

Command add_warm(CLI::App& app) {
  const auto options = std::make_shared<WarmOptions>();
  CLI::App* const parser =
      app.add_subcommand("warm", "Load files or trees into the job's caches, all nodes sharing the work");
  parser->footer(
      "cistern warm /tmp/data/imagenet\ncistern warm --everywhere /tmp/data/venv "
      "/tmp/data/model.safetensors\n"
      "cistern warm /tmp/data --from-list shards.txt");
  parser->add_option("PATH", options->paths, "A file, or a directory and all below it, in a mount")
      ->type_name("");
  parser->add_flag("--everywhere", options->everywhere, "Give every node a copy, as far as it has room");
  parser
      ->add_option("--from-list", options->list,
                   "Load only what this lists, a path on each line; relative ones start at PATH, or else "
                   "here; - for standard input")
      ->type_name("FILE");
  parser->add_flag("--json", options->as_json, "Print one line of JSON");
  return {parser, [=] { return conclude_list(options->list.value_or(""), warm(*options)); }};
}

}  // namespace cistern::cli
