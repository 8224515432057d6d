#include "tools/cistern/inspect/job_list.hpp"

#include "daemon/status/job_index.hpp"
#include "daemon/status/job_note.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"
#include "tools/cistern/client/client.hpp"

namespace cistern::cli {
namespace filesystem = std::filesystem;
namespace {

struct ListedJob {
  std::string job;
  std::string job_dir;
  std::string backing;
  std::string host;
  // Only of one on this machine.
  std::optional<std::string> mount_point;
  uint32_t members = 0;
  uint64_t pending_bytes = 0;
  double as_of = 0;
};
CISTERN_JSON(ListedJob, job, job_dir, backing, host, mount_point, members, pending_bytes, as_of)

std::optional<ListedJob> ask_mount(const ControlEndpoint& endpoint) {
  auto daemon = endpoint.connect();
  if (!daemon || !daemon->send({{"command", "status"}})) return std::nullopt;
  std::optional<ListedJob> listed;
  const auto take = [&](const Json& line) {
    const auto status = line.value("status", Json::object()).get<NodeStatus>();
    listed = {status.job,
              status.job_dir,
              status.backing,
              status.host,
              status.mount_point,
              status.members,
              status.drain.job_pending_bytes,
              seconds_now()};
  };
  await_outcome(*daemon, endpoint, take, {}, 2s);
  return listed;
}

void add_noted(std::vector<ListedJob>& jobs, const filesystem::path& directory) {
  const std::string name = printable(directory.native());
  const auto note =
      std::ranges::count(jobs, name, &ListedJob::job_dir) > 0 ? fail(EEXIST) : read_note(directory);
  if (note)
    jobs.push_back({note->job,
                    name,
                    note->backing,
                    note->host,
                    {},
                    note->members,
                    note->drain.pending_bytes,
                    note->written_at});
}

Json in_order(std::vector<ListedJob> jobs) {
  std::ranges::sort(jobs, {},
                    [](const ListedJob& one) { return std::tie(one.backing, one.job, one.mount_point); });
  return jobs;
}

}  // namespace

Json list_own_mounts() {
  std::vector<ListedJob> jobs;
  for (const ControlEndpoint& endpoint : ControlEndpoint::all()) {
    if (auto listed = ask_mount(endpoint)) jobs.push_back(std::move(*listed));
  }
  for (const filesystem::path& directory : indexed_jobs()) add_noted(jobs, directory);
  return in_order(std::move(jobs));
}

Json list_jobs_on(const filesystem::path& backing) {
  std::vector<ListedJob> jobs;
  std::error_code error;
  std::vector<filesystem::path> places = meeting_places(resolve_mount_point(backing));
  if (backing.filename() == ".cistern") places.push_back(backing);
  for (const filesystem::path& place : places) {
    for (const auto& item : filesystem::directory_iterator(place, error)) add_noted(jobs, item);
  }
  return in_order(std::move(jobs));
}

std::string describe_job_list(const Json& jobs) {
  constexpr std::string_view kColumns = "{:<20} {:<16} {:>5} {:>11} {:>16}  {}\n";
  std::string table =
      fmt::format(kColumns, "job", "host", "nodes", "undrained", "as of", "for `cistern status`");
  const auto listed = jobs.get<std::vector<ListedJob>>();
  // A job that has anything undrained writes its status every 10 s.
  constexpr double kSilence = 30;
  for (const ListedJob& one : listed) {
    const double age = seconds_now() - one.as_of;
    const bool is_plain =
        one.mount_point && (std::ranges::count(listed, one.mount_point, &ListedJob::mount_point) == 1 ||
                            !read_note(one.job_dir));
    table += fmt::format(kColumns, one.job, one.host, one.members, format_size(one.pending_bytes),
                         one.mount_point ? "now" : format_duration(age) + " ago",
                         is_plain ? one.mount_point.value_or("") : "--job-dir " + one.job_dir);
    if (one.pending_bytes > 0 && age > kSilence)
      table += "  that job seems to be dead; `cistern recover` on its nodes drains the rest\n";
  }
  return table;
}

}  // namespace cistern::cli
