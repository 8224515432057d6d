#include "daemon/options/options.hpp"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <filesystem>

#include "daemon/host/control_endpoint.hpp"
#include "daemon/options/arguments.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"
#include "daemon/text/words.hpp"
#include "transport/base/tuning.hpp"

namespace cistern::daemon {
namespace {

constexpr std::array<std::string_view, 7> kKernelFeatures{
    "passthrough", "direct-mmap", "no-flush", "symlink-cache", "large-requests", "no-open", "all"};

CacheOption parse_cache(const std::string& text) {
  // A colon in a folder's name is followed by a slash, or by the size's own colon.
  size_t colon = text.rfind(':');
  if (colon != std::string::npos && text.find('/', colon) != std::string::npos) colon = std::string::npos;

  if (colon == std::string::npos && parse_size(text).value_or(0) >= kSmallestCache) {
    throw CLI::ValidationError(
        "--cache",
        fmt::format("'{0}' is a size; write DIR:{0}, or :{0} for the default folder", printable(text)));
  }
  if (colon == std::string::npos) return {text};
  for (const std::string& part : split(text.substr(0, text.rfind(',') + 1), ",")) {
    if (part.contains(':') && parse_size(part.substr(part.rfind(':') + 1)))
      throw CLI::ValidationError("--cache", "it takes one folder; repeat the option for each");
  }
  const auto size = parse_size(text.substr(colon + 1));
  if (!size) throw CLI::ValidationError("--cache", size.error().text());
  if (*size < kSmallestCache) {
    throw CLI::ValidationError("--cache", fmt::format("{} is too small; give it at least {}",
                                                      format_size(*size), format_size(kSmallestCache)));
  }
  return {text.substr(0, colon), *size};
}

void take_caches(MountOptions& options, const std::vector<std::string>& texts) {
  if (texts.size() > kMaxCaches)
    throw CLI::ValidationError("--cache", fmt::format("give at most {}", kMaxCaches));
  options.caches.clear();
  for (const std::string& text : texts) options.caches.push_back(parse_cache(text));
  if (options.caches.empty()) options.caches.emplace_back();
}

std::string in_lower_case(std::string word) { return CLI::detail::to_lower(std::move(word)); }

// Checked here and not by CLI11's validators, which drop a bad value from the environment in silence.
void check(const MountOptions& options) {
  const auto require = [](bool holds, const char* option, const std::string& remedy) {
    if (!holds) throw CLI::ValidationError(option, remedy);
  };
  const auto is_timeout = [](double seconds) { return seconds >= 0.1 && seconds <= 86400; };
  require(options.nodes >= 1 && options.nodes <= kMaxNodes, "--nodes",
          fmt::format("give a number from 1 to {}", kMaxNodes));
  require(options.rank < options.nodes, "--rank",
          fmt::format("ranks count from 0, so with --nodes {} give one up to {}", options.nodes,
                      options.nodes - 1));
  require(options.copies_wanted() >= 1 &&
              (options.copies_wanted() <= options.nodes || options.launch.tasks_in_all),
          "--copies", fmt::format("give a number from 1 to that of the nodes, which is {}", options.nodes));
  require(options.fsync == "local" || options.fsync == "peer" || options.fsync == "backing", "--fsync",
          "give local, peer or backing");
  require(options.on_conflict == "later" || options.on_conflict == "hold", "--on-conflict",
          "give later or hold");
  require(options.read_source == "auto" || options.read_source == "peers" || options.read_source == "backing",
          "--read-source", "give auto, peers or backing");
  require(options.metrics.empty() ||
              to_number(options.metrics.substr(options.metrics.rfind(':') + 1)).value_or(UINT64_MAX) <=
                  UINT16_MAX,
          "--metrics", "give a port up to 65535, as 9400 or 0.0.0.0:9400");
  require(options.workers.value_or(0) <= Tuning::kMaxWorkers, "--workers",
          fmt::format("give a number from 0 to {}", Tuning::kMaxWorkers));
  require(is_timeout(options.peer_timeout_seconds), "--peer-timeout", "give seconds from 0.1 to 86400");
  require(is_timeout(options.meet_timeout_seconds.value_or(1)), "--meet-timeout",
          "give seconds from 0.1 to 86400");
  require(options.recheck_seconds >= 0.1 && options.recheck_seconds <= 30 * 86400, "--recheck",
          "give a time from 0.1 s to 30 days, as 90, 15m or 1d");
  for (const std::string& feature : options.without) {
    require(std::ranges::count(kKernelFeatures, feature) > 0, "--without",
            fmt::format("'{}' is none of {}", printable(feature), fmt::join(kKernelFeatures, ", ")));
  }
  require(!options.job.empty() && options.job.size() <= 200 && !options.job.contains('/') &&
              options.job != "." && options.job != "..",
          "--job", "give a name of 1 to 200 bytes without a slash");
  require(options.failure_domain.size() <= 200, "--failure-domain", "give a name of up to 200 bytes");
  require(options.drain_every_seconds.value_or(1) >= 1, "--drain-every",
          "give at least a second, as 90, 15m or 2h");
  require(!options.backing.empty(), "BACKING", "it is empty; name a directory");
}

void with_variable(CLI::Option* option, const char* type) {
  std::string name = "CISTERN_";
  for (const unsigned char letter : option->get_lnames().front())
    name += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  option->envname(name)->type_name(type);
}

// Fills in what has not been given.
void take_launch(const CLI::App& command, MountOptions& options, Starter starter) {
  const auto is_given = [&](const char* name) {
    const CLI::Option* const option = command.get_option_no_throw(name);
    return option != nullptr && option->count() > 0;
  };
  auto read = read_launch();
  // Nodes that are numbered by hand may be in different steps.
  const bool by_hand = is_given("--nodes") || starter == Starter::kStart;
  if (!read && !by_hand) throw CLI::ValidationError(read.error().text());
  if (read && !read->doubt.empty() && !by_hand) throw CLI::ValidationError(read->doubt);
  const std::optional<double> ends_at = options.launch.ends_at;
  Launch& launch = options.launch = read.value_or(Launch());
  if (ends_at) launch.ends_at = ends_at;
  if (!is_given("--failure-domain")) options.failure_domain = launch.switches;
  if (!by_hand) options.nodes = launch.nodes;
  const bool has_count = launch.doubt.empty() && !launch.tasks_in_all;
  const bool is_launchers_group = !by_hand || (has_count && options.nodes == launch.nodes);
  const bool takes_rank = !is_given("--rank") && options.nodes > 1 && (is_launchers_group || !has_count);
  if (takes_rank) options.rank = launch.rank;
  launch.needs_roll_call = launch.needs_roll_call && (takes_rank || !by_hand);
  if (by_hand) launch.tasks_in_all.reset();
  launch.has_id = launch.has_id && is_launchers_group && !is_given("--job");
  const std::string& name = is_launchers_group ? launch.step_name : launch.allocation_name;
  options.lineage = is_given("--job") || name.empty() ? options.job : name;
  if (!is_given("--job") && !name.empty())
    options.job = launch.restart == 0 ? name : fmt::format("{}-r{}", name, launch.restart);
  options.may_be_requeued = options.scope == MountScope::kTasks && launch.slurm_job && !is_given("--job") &&
                            options.job_dir.empty();
  // Each has recovered those before it, unless it was killed at once.
  constexpr size_t kMaxEarlierJobs = 8;
  for (uint64_t restart = launch.restart;
       options.may_be_requeued && restart > 0 && options.earlier_jobs.size() < kMaxEarlierJobs;)
    options.earlier_jobs.push_back(--restart == 0 ? name : fmt::format("{}-r{}", name, restart));
  options.task_group = fmt::format("{}/{}/{}", options.job, options.rank, host_name());
}

void declare_cache_options(CLI::App& command, MountOptions& options) {
  with_variable(
      command
          .add_option_function<std::vector<std::string>>(
              "--cache", [&](const std::vector<std::string>& texts) { take_caches(options, texts); },
              "Local storage, in which what was read stays for the next job; repeat it for several "
              "devices (default: a private folder in local scratch, and 80% of its free space)")
          ->allow_extra_args(false),
      "DIR[:SIZE]");
  with_variable(command.add_option("--scratch", options.scratch,
                                   "Where that folder goes (default: the first local disk of the job's, "
                                   "$TMPDIR, /tmp, /var/tmp and /dev/shm)"),
                "DIR");
}

void declare_job_options(CLI::App& command, MountOptions& options, Starter starter) {
  with_variable(command.add_option("--job", options.job,
                                   "The same on all nodes, and different for jobs that share BACKING "
                                   "(default: from the scheduler or launcher, else default)"),
                "NAME");
  if (starter != Starter::kStart) {
    with_variable(
        command.add_option("--nodes", options.nodes,
                           "How many nodes take part, up to 4096 (default: from the launcher, else 1)"),
        "N");
    with_variable(
        command.add_option("--rank", options.rank, "This node's number, from 0 (default: from the launcher)"),
        "R");
  }
  with_variable(
      command.add_option(
          "--job-dir", options.job_dir,
          "Where the nodes meet (default: BACKING/.cistern/JOB, or under ~/.cistern if that is read-only)"),
      "DIR");
  with_variable(
      command.add_option("--listen", options.listen,
                         "An IP address, a host or an interface such as ib0 (default: the address of the "
                         "host's name, else of the default route, or loopback for one node; a free port)"),
      "ADDRESS[:PORT]");
}

void declare_timeouts(CLI::App& command, MountOptions& options) {
  with_variable(command.add_option("--peer-timeout", options.peer_timeout_seconds,
                                   "The silence after which a node counts as lost (default: 10)"),
                "SECONDS");
  with_variable(command.add_option("--meet-timeout", options.meet_timeout_seconds,
                                   "How long to wait for all nodes (default: 5 peer timeouts)"),
                "SECONDS");
}

void declare_pacing_options(CLI::App& command, MountOptions& options) {
  const auto take_streams = [&](const std::string& text) {
    constexpr uint64_t kMaxStreams = 100'000;
    const uint64_t number = to_number(text).value_or(0);
    if (in_lower_case(text) == "auto") return;
    if (number == 0 || number > kMaxStreams)
      throw CLI::ValidationError("--drain-streams",
                                 fmt::format("give a number from 1 to {}, or auto", kMaxStreams));
    options.drain_streams = number;
  };
  with_variable(
      command.add_option_function<std::string>(
          "--drain-every",
          [&](const std::string& text) {
            options.drain_every_seconds = valid("--drain-every", parse_duration(text));
          },
          "Keep checkpoints on the nodes, and drain only this often, as 30m (default: drain each one)"),
      "TIME");
  with_variable(
      command.add_option_function<std::string>(
          "--drain-limit",
          [&](const std::string& text) { options.drain_limit = valid("--drain-limit", parse_rate(text)); },
          "The most that the whole job drains, as 200MB/s (default: no limit)"),
      "RATE");
  with_variable(
      command.add_option_function<std::string>(
          "--drain-overlap",
          [&](const std::string& text) {
            options.drain_overlap = valid("--drain-overlap", parse_share(text));
          },
          "The share of the interval over which a periodic checkpoint's drain is spread (default: 0.1)"),
      "SHARE");
  with_variable(
      command.add_option_function<std::string>(
          "--drain-streams", take_streams,
          "How many writes the whole job has under way on the backing store (default: found by measurement)"),
      "N");
  const auto take_folder = [&](const std::string& text) {
    std::error_code error;
    options.coordinate = std::filesystem::absolute(text, error);
    if (error) throw CLI::ValidationError("--coordinate", "name a directory on the shared file system");
  };
  with_variable(
      command.add_option_function<std::string>("--coordinate", take_folder,
                                               "Take turns at draining with the other jobs that name this "
                                               "directory; made if it is missing (default: off)"),
      "DIR");
}

void declare_recording_options(CLI::App& command, MountOptions& options) {
  const auto take_report = [&](const std::string& text) {
    std::error_code error;
    options.report = std::filesystem::absolute(text, error);
    if (error || text == "-") throw CLI::ValidationError("--report", "name a file, such as io.html");
  };
  with_variable(command.add_option_function<std::string>(
                    "--report", take_report, "Write the page of `cistern report` there when the job ends"),
                "FILE");
  with_variable(command.add_option("--metrics", options.metrics,
                                   "Serve Prometheus metrics there, to anyone who can connect; a bare port "
                                   "is on loopback (default: off)"),
                "[ADDRESS:]PORT");
  with_variable(command.add_flag("--no-recording", options.no_recording,
                                 "Do not time local reads, nor keep the reads' course for a report"),
                "");
}

void declare_places(CLI::App& command, MountOptions& options, Starter starter) {
  command.add_option("BACKING", options.backing, "The directory to show, on the shared file system")
      ->required()
      ->type_name("");
  const bool may_cover = starter == Starter::kRun || starter == Starter::kAny;
  command
      .add_option("MOUNTPOINT", options.mount_point, "An empty directory outside it; made if it is missing")
      ->required(!may_cover)
      ->type_name("");
  if (may_cover)
    with_variable(command.add_flag("--in-place", options.in_place,
                                   "Cover BACKING itself, for COMMAND alone, so that no path changes; takes "
                                   "no MOUNTPOINT, and may be repeated with further directories"),
                  "");
}

void settle_places(MountOptions& options) {
  if (options.in_place && !options.mount_point.empty())
    throw CLI::ValidationError("--in-place", "it covers BACKING itself; leave MOUNTPOINT out");
  if (options.in_place) options.mount_point = options.backing;
  if (options.mount_point.empty() && !options.backing.empty())
    throw CLI::ValidationError("MOUNTPOINT", "name a directory, or use `cistern run --in-place`");
}

// Each has a daemon of its own, which was given the same options.
void keep_places_apart(MountOptions& options) {
  if (!options.other_places.empty()) options.budget = key_of(options.task_group);
  if (options.place == 1) return;
  const std::string suffix = fmt::format("-{}", options.place);
  if (!options.job_dir.empty()) options.job_dir = resolve_mount_point(options.job_dir).native() + suffix;
  if (std::filesystem::path report = options.report; !report.empty())
    options.report = report.replace_filename(report.stem().native() + suffix + report.extension().native());
  options.metrics.clear();
  options.listen = without_port(options.listen);
}

// What the `cistern` command adds for the daemon.
void declare_hidden_options(CLI::App& command, MountOptions& options) {
  const std::map<std::string, MountScope> terms{{"tasks", MountScope::kTasks}, {"job", MountScope::kJob}};
  command.add_option("--for", options.scope)->transform(CLI::CheckedTransformer(terms))->group("");
  command.add_option("--view", options.view)->group("");
}

}  // namespace

Duration MountOptions::peer_timeout() const { return to_duration(peer_timeout_seconds); }
Duration MountOptions::meet_timeout() const {
  return to_duration(meet_timeout_seconds.value_or(5 * peer_timeout_seconds));
}

Duration MountOptions::recheck_interval() const { return to_duration(recheck_seconds); }

bool MountOptions::is_earlier_attempt(const std::string& other) const {
  return std::ranges::count(earlier_jobs, other) > 0 ||
         (may_be_requeued && other != job && other.starts_with(launch.allocation_name + "."));
}

bool MountOptions::may_use(std::string_view kernel_feature) const {
  return std::ranges::count(without, kernel_feature) + std::ranges::count(without, "all") == 0;
}

void declare_launcher_option(CLI::App& command, std::string& launcher) {
  with_variable(
      command.add_option(
          "--launcher", launcher,
          "A shell command that starts its arguments once on each node (default: srun, in a Slurm job)"),
      "COMMAND");
}

void declare_user_option(CLI::App& command, std::string& user) {
  with_variable(command.add_option("--user", user, "For root: act as this user"), "NAME");
}

void declare_mount_options(CLI::App& command, MountOptions& options, Starter starter) {
  declare_places(command, options, starter);
  declare_cache_options(command, options);
  declare_job_options(command, options, starter);
  with_variable(command.add_option("--copies", options.copies,
                                   "Nodes that hold undrained data (default: 2, or 1 on one node)"),
                "N");
  with_variable(
      command.add_option(
          "--failure-domain", options.failure_domain,
          "This node's rack or the like; its copies go to another (default: its switch, if Slurm names it)"),
      "NAME");
  with_variable(command
                    .add_option("--fsync", options.fsync,
                                "What fsync waits for: this node's disk, also the copies, or also the "
                                "backing store (default: local)")
                    ->transform(in_lower_case),
                "local|peer|backing");
  with_variable(
      command
          .add_option("--on-conflict", options.on_conflict,
                      "If something outside the job has changed the same file: the later writer wins and the "
                      "other version is kept aside, or the drain waits (default: later)")
          ->transform(in_lower_case),
      "later|hold");
  with_variable(
      command
          .add_option("--read-source", options.read_source,
                      "Where to get what another node caches: from whichever is measured to be faster, "
                      "always from that node, or always from the backing store (default: auto)")
          ->transform(in_lower_case),
      "auto|peers|backing");
  with_variable(command.add_flag("--no-fill", options.no_fill,
                                 "Do not fetch the other small files of a folder in which several are read"),
                "");
  declare_pacing_options(command, options);
  declare_recording_options(command, options);
  declare_timeouts(command, options);
  with_variable(command.add_option_function<std::string>(
                    "--recheck",
                    [&](const std::string& text) {
                      options.recheck_seconds = valid("--recheck", parse_duration(text));
                    },
                    "How soon changes made outside the job are looked for; above its default, a named cache "
                    "keeps listings for that long (default: 30s)"),
                "TIME");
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
  with_variable(command.add_option_function<std::string>(
                    "--time-left",
                    [&](const std::string& text) {
                      options.launch.ends_at = seconds_now() + valid("--time-left", parse_duration(text));
                    },
                    "When the job will be killed, as 90, 15m or 1-12:00:00 (default: Slurm's limit)"),
                "TIME");
  with_variable(
      command.add_option_function<std::string>(
          "--cpus", [&](const std::string& text) { options.cpus = valid("--cpus", parse_cpus(text)); },
          "Where the daemon runs, as 0-3,8 (default: on all CPUs of the job's step)"),
      "LIST");
  with_variable(command.add_option("--workers", options.workers,
                                   "Threads that move large transfers between nodes; buffers and read-ahead "
                                   "grow with them (default: one for "
                                   "every 8 cores, as far as the network can use them)"),
                "N");
  if (starter == Starter::kRun || starter == Starter::kAny) {
    with_variable(
        command.add_flag("--bypass", options.bypass,
                         "Preload a library with which COMMAND reads large cached files straight from "
                         "the local disk"),
        "");
    with_variable(command.add_flag("--quiet", options.quiet, "Do not end with what the job has gained"), "");
    command.add_option("--place", options.place)->group("");
    command.add_option("--other-place", options.other_places)->allow_extra_args(false)->group("");
  }
  if (starter == Starter::kMount || starter == Starter::kAny) {
    declare_user_option(command, options.user);
    with_variable(command.add_flag("--foreground", options.foreground,
                                   "Stay until the mount ends, and exit with its status"),
                  "");
  }
  if (starter == Starter::kStart || starter == Starter::kAny)
    declare_launcher_option(command, options.launcher);
  if (starter == Starter::kAny) declare_hidden_options(command, options);
  command.final_callback([&command, &options, starter] {
    // Those that a command does not have must not come from the environment either.
    if (options.scope == MountScope::kTasks) options.foreground = false;
    if (options.scope != MountScope::kUntilSignal) options.user.clear();
    if (starter == Starter::kAny && options.scope != MountScope::kTasks) options.in_place = false;
    settle_places(options);
    take_launch(command, options, starter);
    keep_places_apart(options);
    check(options);
    if (starter == Starter::kAny && options.place == 1) options.remarks = name_unknown_variables(command);
  });
}

CLI::Option* declare_room_options(CLI::App& command, RoomOptions& options) {
  CLI::Option* const make_room =
      command.add_flag("--make-room", options.make_room,
                       "If the backing store is full, first remove there what the job has deleted or "
                       "overwritten, although its successor has yet to arrive");
  command.add_flag("--force", options.force, "Do that even if the undrained data is on only one node")
      ->needs(make_room);
  return make_room;
}

void declare_recover_options(CLI::App& command, RecoverOptions& options) {
  command
      .add_option("--cache", options.caches,
                  "As it was given to `mount`; once for each of the job's caches that this machine has "
                  "(default: your default caches there that killed daemons left)")
      ->envname("CISTERN_CACHE")
      ->type_name("DIR");
  with_variable(command.add_option("--scratch", options.scratch,
                                   "Where to look for those, if the job was given this option"),
                "DIR");
  CLI::Option* const list = command.add_flag("--list", options.list, "Only show what is there");
  CLI::Option* const give_up =
      command
          .add_flag("--give-up", options.give_up,
                    "Give up on what is lost or in conflict, and let the rest through")
          ->excludes(list);
  command.add_flag("--unattended", options.is_unattended)->group("");
  declare_room_options(command, options.room)->excludes(list)->excludes(give_up);
  command
      .add_option("--listen", options.listen, "An IP address or an interface (default: as the mount had it)")
      ->type_name("ADDRESS[:PORT]");
  command
      .add_option("--meet-timeout", options.meet_timeout_seconds,
                  "How long to wait for the journal's node (default: 5 peer timeouts)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 86400.0).description(""));
}

void declare_doctor_options(CLI::App& command, DoctorOptions& options) {
  command
      .add_option("BACKING", options.mount.backing,
                  "Check this directory too, and the job's nodes together (default: only this node)")
      ->type_name("");
  declare_cache_options(command, options.mount);
  declare_job_options(command, options.mount, Starter::kMount);
  declare_timeouts(command, options.mount);
  command.add_flag("--json", options.as_json, "Print one line of JSON: a list of the findings");
  command.final_callback([&command, &options] {
    if (options.mount.backing.empty()) return;
    take_launch(command, options.mount, Starter::kMount);
    check(options.mount);
  });
}

}  // namespace cistern::daemon
