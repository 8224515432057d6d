#include "daemon/control/options.hpp"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "daemon/control/sizes.hpp"

namespace cistern {
namespace {

constexpr uint32_t kMostNodes = 2048;
constexpr std::array<std::string_view, 6> kKernelFeatures{"passthrough",   "direct-mmap",    "no-flush",
                                                          "symlink-cache", "large-requests", "all"};

Duration to_duration(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

void take_cache(MountOptions& options, const std::string& text) {
  // A colon in a folder's name is followed by a slash, or by the size's own colon.
  size_t colon = text.rfind(':');
  if (colon != std::string::npos && text.find('/', colon) != std::string::npos) colon = std::string::npos;
  options.cache = text.substr(0, colon);
  if (colon == std::string::npos && parse_size(text).value_or(0) >= kSmallestCache) {
    throw CLI::ValidationError(
        "--cache",
        fmt::format("'{0}' is a size; write DIR:{0}, or :{0} for the default folder", printable(text)));
  }
  if (colon == std::string::npos) return;
  const auto size = parse_size(text.substr(colon + 1));
  if (!size) throw CLI::ValidationError("--cache", size.error().text());
  if (*size < kSmallestCache) {
    throw CLI::ValidationError("--cache", fmt::format("{} is too small; give it at least {}",
                                                      format_size(*size), format_size(kSmallestCache)));
  }
  options.cache_size = *size;
}

// Checked here and not by CLI11's validators, which drop a bad value from the environment in silence.
void check(const MountOptions& options) {
  const auto require = [](bool holds, const char* option, const std::string& remedy) {
    if (!holds) throw CLI::ValidationError(option, remedy);
  };
  const auto is_timeout = [](double seconds) { return seconds >= 0.1 && seconds <= 86400; };
  require(options.nodes >= 1 && options.nodes <= kMostNodes, "--nodes",
          fmt::format("give a number from 1 to {}", kMostNodes));
  require(options.rank < options.nodes, "--rank",
          fmt::format("ranks count from 0, so with --nodes {} give one up to {}", options.nodes,
                      options.nodes - 1));
  require(options.copies_wanted() >= 1 && options.copies_wanted() <= options.nodes, "--copies",
          fmt::format("give a number from 1 to that of the nodes, which is {}", options.nodes));
  require(options.fsync == "local" || options.fsync == "peer" || options.fsync == "backing", "--fsync",
          "give local, peer or backing");
  require(is_timeout(options.peer_timeout_seconds), "--peer-timeout", "give seconds from 0.1 to 86400");
  require(is_timeout(options.meet_timeout_seconds.value_or(1)), "--meet-timeout",
          "give seconds from 0.1 to 86400");
  require(is_timeout(options.recheck_seconds), "--recheck", "give seconds from 0.1 to 86400");
  for (const std::string& feature : options.without) {
    require(std::ranges::count(kKernelFeatures, feature) > 0, "--without",
            fmt::format("'{}' is none of {}", printable(feature), fmt::join(kKernelFeatures, ", ")));
  }
  require(!options.job.empty() && options.job.size() <= 200 && !options.job.contains('/') &&
              options.job != "." && options.job != "..",
          "--job", "give a name of 1 to 200 bytes without a slash");
  require(!options.backing.empty() && !options.mount_point.empty(), "BACKING and MOUNTPOINT",
          "give two directories");
}

}  // namespace

Duration MountOptions::peer_timeout() const { return to_duration(peer_timeout_seconds); }
Duration MountOptions::meet_timeout() const {
  return to_duration(meet_timeout_seconds.value_or(5 * peer_timeout_seconds));
}

Duration MountOptions::recheck_interval() const { return to_duration(recheck_seconds); }

bool MountOptions::may_use(std::string_view kernel_feature) const {
  return std::ranges::count(without, kernel_feature) + std::ranges::count(without, "all") == 0;
}

void declare_mount_options(CLI::App& command, MountOptions& options) {
  const auto with_variable = [](CLI::Option* option, const char* type) {
    std::string name = "CISTERN_";
    for (const unsigned char letter : option->get_lnames().front())
      name += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
    option->envname(name)->type_name(type);
  };
  command.add_option("BACKING", options.backing, "The directory to show, on the shared file system")
      ->required()
      ->type_name("");
  command.add_option("MOUNTPOINT", options.mount_point, "An empty directory; made if it is missing")
      ->required()
      ->type_name("");
  with_variable(command.add_option_function<std::string>(
                    "--cache", [&](const std::string& text) { take_cache(options, text); },
                    "Local storage (default: a private folder in local scratch, and 80% of its free space)"),
                "DIR[:SIZE]");
  with_variable(command.add_option("--job", options.job, "The same on all nodes of a job (default: default)"),
                "NAME");
  with_variable(command.add_option("--nodes", options.nodes, "How many nodes take part (default: 1)"), "N");
  with_variable(command.add_option("--rank", options.rank, "This node's number, from 0"), "R");
  with_variable(command.add_option("--job-dir", options.job_dir,
                                   "Where the nodes meet (default: BACKING/.cistern/JOB)"),
                "DIR");
  with_variable(
      command.add_option("--listen", options.listen,
                         "An IPv4 address or an interface (default: the address of the host's name)"),
      "ADDRESS[:PORT]");
  with_variable(command.add_option("--copies", options.copies,
                                   "Nodes that hold undrained data (default: 2, or 1 on one node)"),
                "N");
  with_variable(command.add_option("--fsync", options.fsync, "What fsync waits for (default: local)")
                    ->transform([](std::string word) { return CLI::detail::to_lower(std::move(word)); }),
                "local|peer|backing");
  with_variable(command.add_option("--peer-timeout", options.peer_timeout_seconds,
                                   "How long a node may be silent (default: 10)"),
                "SECONDS");
  with_variable(command.add_option("--meet-timeout", options.meet_timeout_seconds,
                                   "How long to wait for all nodes (default: 5 peer timeouts)"),
                "SECONDS");
  with_variable(command.add_option("--recheck", options.recheck_seconds,
                                   "How soon changes made outside the job are looked for (default: 30)"),
                "SECONDS");
  with_variable(command.add_flag("--read-only", options.read_only, "Refuse all changes on this node"), "");
  with_variable(command.add_flag("--allow-other", options.allow_other,
                                 "Let other users in, as far as modes and ACLs allow"),
                "");
  with_variable(
      command
          .add_option("--without", options.without,
                      fmt::format("Do as on a kernel that lacks these: {}", fmt::join(kKernelFeatures, ", ")))
          ->delimiter(',')
          ->allow_extra_args(false),
      "FEATURE,...");
  with_variable(
      command.add_flag("--no-passthrough", options.no_passthrough, "Serve all reads through the daemon"), "");
  with_variable(command.add_flag("--foreground", options.foreground, "Stay until the mount ends"), "");
  command.final_callback([&options] { check(options); });
}

void declare_recover_options(CLI::App& command, RecoverOptions& options) {
  command
      .add_option("--cache", options.caches,
                  "As it was given to `mount`; once for each of the job's caches that this machine has")
      ->required()
      ->envname("CISTERN_CACHE")
      ->type_name("DIR");
  CLI::Option* const list = command.add_flag("--list", options.list, "Only show what is there");
  command
      .add_flag("--give-up", options.give_up,
                "Give up on what is lost or in conflict, and let the rest through")
      ->excludes(list);
  command
      .add_option("--listen", options.listen,
                  "An IPv4 address or an interface (default: as the mount had it)")
      ->type_name("ADDRESS[:PORT]");
  command
      .add_option("--meet-timeout", options.meet_timeout_seconds,
                  "How long to wait for the journal's node (default: 5 peer timeouts)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 86400.0).description(""));
}

std::optional<int> parse_arguments(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto commands = app.get_subcommands();
    const bool has_remedy = dynamic_cast<const CLI::ValidationError*>(&error) != nullptr;
    const std::string help =
        fmt::format("; see `cistern {}--help`", commands.empty() ? "" : commands[0]->get_name() + " ");
    std::string_view cause = error.what();
    if (cause.starts_with("cistern: ")) cause.remove_prefix(cause.find(' ') + 1);
    complain(has_remedy ? std::string(cause) : printable(cause) + help);
    return kWrongUsage;
  }
}

std::optional<int> parse_daemon_arguments(MountOptions& options, int argc, char** argv) {
  CLI::App app("Cistern's daemon. Start it with `cistern mount`.", "cisternd");
  declare_mount_options(app, options);
  return parse_arguments(app, argc, argv);
}

std::optional<int> parse_daemon_arguments(RecoverOptions& options, int argc, char** argv) {
  CLI::App app("Cistern's daemon. Start it with `cistern recover`.", "cisternd");
  declare_recover_options(app, options);
  return parse_arguments(app, argc, argv);
}

void complain(std::string_view message) { fmt::print(stderr, "cistern: {}\n", message); }

}  // namespace cistern
