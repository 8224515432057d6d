#include "daemon/telemetry/job_notes.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/default_caches.hpp"
#include "daemon/startup/preflight.hpp"
#include "daemon/status/job_note.hpp"
#include "daemon/telemetry/status_reporter.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr Duration kShortestNoteInterval = 1s;
constexpr size_t kMaxNotesRead = 200;
constexpr size_t kMaxJobsNamed = 3;

// While anything is undrained, the note is written this often, by which the next job tells whether this one
// lives.
Duration note_interval(bool is_ending) { return is_ending ? 2s : 10s; }

std::string in_hex(uint64_t number) { return fmt::format("{:016x}", number); }

std::vector<NoteHolder> holders_of(const Epoch& epoch, const DrainStatus& state) {
  std::vector<NoteHolder> holders;
  for (const auto* members : {&epoch.members(), &epoch.lost()}) {
    for (const Member& member : *members) {
      const auto written = state.bytes_by_rank().find(member.rank());
      const bool has_written = written != state.bytes_by_rank().end();
      if (state.pending_records() == 0 || (!has_written && !holds_journal(epoch, member.rank()))) continue;
      holders.push_back({member.rank(), printable(member.host()), printable(member.cache_folder()),
                         has_written ? written->second : 0});
    }
  }
  return holders;
}

JobNote compose_note(const Node& node, const NodeEnvironment& environment, const MountOptions& options,
                     const DrainStatus& state) {
  const Epoch& epoch = node.cluster.epoch();
  return {.job = printable(options.job),
          .id = in_hex(epoch.job()),
          .seat = in_hex(epoch.config().lineage_id()),
          .backing = printable(environment.backing_path.native()),
          .host = printable(environment.self.host()),
          .pid = ::getpid(),
          .written_at = seconds_now(),
          .ending = node.writes.preemption.is_on(),
          .members = static_cast<uint32_t>(epoch.members_size()),
          .drain = report_drain(state),
          .holders = holders_of(epoch, state)};
}

// What is worth a write at once. Logs alone are not.
Json gist_of(const JobNote& note) {
  const JobDrain& drain = note.drain;
  return Json::array(
      {note.ending, note.members, note.holders, drain.paths, drain.first_paths, drain.error.value_or("")});
}

bool is_dead(const JobNote& note, const NodeEnvironment& environment, const Epoch& epoch) {
  if (note.id == in_hex(epoch.job())) return false;
  if (note.seat == in_hex(epoch.config().lineage_id())) return true;
  // A process that has ended and has not been waited for has no program either.
  std::error_code error;
  std::ignore = filesystem::read_symlink(fmt::format("/proc/{}/exe", note.pid), error);
  const bool has_no_program = error == std::errc::no_such_file_or_directory;
  if (note.host == printable(environment.self.host()) && has_no_program) return true;
  return seconds_now() - note.written_at > 3 * note_interval(note.ending) / 1.0s;
}

}  // namespace

Task<> keep_job_note(Node& node, const NodeEnvironment& environment, const MountOptions& options) {
  if (environment.job_directory == environment.cache.job()) co_return;
  Json written;
  for (Instant due;; co_await node.loop.sleep(due == Instant() ? 20ms : kShortestNoteInterval)) {
    while (!node.cluster.is_sequencer()) co_await node.cluster.epoch_changed().wait();
    const AwaitDrain only_report;
    const auto state = co_await node.cluster.call<DrainStatus>(node.cluster.self(), only_report, kNoDeadline);
    if (!state || !node.cluster.has_lease() || !node.cluster.is_sequencer()) continue;
    const JobNote note = compose_note(node, environment, options, *state);
    if (gist_of(note) == written && (state->pending_records() == 0 || Clock::now() < due)) continue;
    due = Clock::now() + note_interval(node.writes.preemption.is_on());
    const auto kept = co_await node.pools.job->run([&] {
      auto outcome = node.peers.job_directory.write_note(to_line(note));
      if (written.is_null()) add_to_job_index(environment.job_directory);
      return outcome;
    });
    if (kept) written = gist_of(note);
  }
}

std::vector<std::string> name_leftovers(const NodeEnvironment& environment, const MountOptions& options,
                                        const Epoch& epoch) {
  std::set<filesystem::path> directories{environment.job_directory};
  std::error_code error;
  for (const filesystem::path& place : meeting_places(environment.backing_path)) {
    for (const auto& item : filesystem::directory_iterator(place, error)) {
      struct stat status{};
      if (directories.size() < kMaxNotesRead && ::lstat(item.path().c_str(), &status) == 0 &&
          status.st_uid == ::geteuid())
        directories.insert(item);
    }
  }
  std::multimap<double, std::string, std::greater<>> newest_first;
  for (const filesystem::path& directory : directories) {
    const auto note = read_note(directory);
    if (!note || note->drain.pending_records == 0 || !is_dead(*note, environment, epoch)) continue;
    const double time = note->written_at;
    newest_first.emplace(
        time,
        fmt::format(
            "the job {} had not drained {} at {}: {}; run `cistern recover` on its nodes at once ({}){}",
            note->job,
            note->drain.pending_bytes > 0 ? format_size(note->drain.pending_bytes) : "its latest changes",
            format_moment(time), describe_undrained_paths(note->drain), describe_holders(*note, 2),
            directory == environment.job_directory
                ? ""
                : fmt::format("; or, if the caches are gone, remove {}", printable(directory.native()))));
  }
  std::vector<std::string> lines;
  for (auto& [time, line] : newest_first) {
    if (lines.size() < kMaxJobsNamed) lines.push_back(std::move(line));
  }
  // A nameless job of one node keeps no note.
  for (const filesystem::path& folder : find_dead_caches(options.scratch)) {
    if (lines.size() >= kMaxJobsNamed || !filesystem::exists(folder / CacheDirectory::kName / "job", error))
      continue;
    const auto cache = CacheDirectory::open(folder, kSmallestCache);
    const auto cache_owner = cache ? cache->cache_owner().value_or(std::nullopt) : std::nullopt;
    if (cache_owner && cache_owner->backing() == environment.backing_path && cache->has_blobs())
      lines.push_back(fmt::format("a killed daemon may have left undrained data in {}; run `cistern recover`",
                                  printable(folder.native())));
  }
  return lines;
}

}  // namespace cistern::daemon
