#include "daemon/telemetry/report_collector.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "daemon/ipc/channel.hpp"
#include "daemon/report/page.hpp"
#include "daemon/report/summary.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;

Result<std::optional<ReportFile>> ReportFile::plan(const MountOptions& options,
                                                   const filesystem::path& mount_point) {
  if (options.report.empty()) return std::nullopt;
  std::error_code error;
  filesystem::path path = filesystem::weakly_canonical(options.report, error);
  if (const filesystem::path inside = path.lexically_relative(mount_point);
      !inside.empty() && *inside.begin() != "..")
    path = filesystem::absolute(options.backing, error) / inside;
  // The job may yet make its folder.
  filesystem::path existing = path;
  while (!filesystem::exists(existing, error) && existing.has_relative_path())
    existing = existing.parent_path();
  const bool is_folder = filesystem::is_directory(existing, error);
  const int cause = !path.has_filename() || (existing == path && is_folder) ? EISDIR
                    : existing != path && !is_folder                        ? ENOTDIR
                    : ::access(existing.c_str(), W_OK) != 0                 ? errno
                                                                            : 0;
  if (cause != 0) {
    return fail(cause, "--report: can't write {}: {}; name a file in a folder of yours",
                printable(options.report), describe_errno(cause));
  }
  const mode_t mask = ::umask(0);
  ::umask(mask);
  return ReportFile{std::move(path), mask};
}

Result<> ReportFile::write(std::string_view page) const {
  filesystem::path folder;
  for (const filesystem::path& name : path.parent_path()) ::mkdir((folder /= name).c_str(), 0777 & ~umask);
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666 & ~umask));
  if (!file) return fail(errno);
  TRY(file.write_at(page, 0));
  if (::fsync(file.get()) != 0 && errno != EINVAL) return fail(errno);
  return {};
}

Async<std::string> ReportCollector::compose(bool as_json) {
  std::map<Rank, std::string> lines = co_await sampler_.of_members();
  const Epoch epoch = node_.cluster.epoch();
  // Not the job directory's thread, which a change of members needs.
  co_return co_await node_.pools.read->run([&]() -> Result<std::string> {
    std::vector<Json> records;
    for (uint32_t number = 0; number < epoch.config().nodes(); ++number) {
      const Rank rank{number};
      if (file_ && !lines.contains(rank))
        lines[rank] = node_.peers.job_directory.read_record(rank).value_or("");
      Json record = Json::parse(lines[rank], nullptr, false);
      if (record.is_object() && record["job"] == epoch.job() && record["version"] == CISTERN_VERSION)
        records.push_back(std::move(record));
    }
    try {
      const JobSummary summary = summarise(Json(records).get<std::vector<NodeRecord>>());
      return as_json ? to_line(summary) : render_page(summary);
    } catch (const std::exception& error) {
      return fail(EPROTO, "a node's record is damaged: {}", printable(error.what()));
    }
  });
}

Task<> ReportCollector::leave_record() {
  if (!file_ || node_.cluster.epoch().config().nodes() == 1) co_return;
  const std::string record = to_line(co_await sampler_.own());
  const auto left = co_await node_.pools.read->run(
      [&] { return node_.peers.job_directory.write_record(node_.cluster.self(), record); });
  if (!left) spdlog::warn("the report will lack this node: {}", left.error().text());
}

Task<> ReportCollector::write_file() {
  if (!file_) co_return;
  const auto page = co_await compose(false);
  Result<> written = page ? Result<>{} : Failure(page.error());
  if (page) written = co_await node_.pools.read->run([&] { return file_->write(*page); });
  failure_ = written ? ""
                     : fmt::format("can't write the report {}: {}", printable(file_->path.native()),
                                   written.error().text());
}

}  // namespace cistern::daemon
