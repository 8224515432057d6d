#pragma once

#include "daemon/telemetry/stats_sampler.hpp"

namespace cistern::daemon {

// Where --report is to be written, past the mount.
struct ReportFile {
  std::filesystem::path path;
  mode_t umask = 0;

  // Empty without that option. It fails now if the file could not be written at the end.
  static Result<std::optional<ReportFile>> plan(const MountOptions& options,
                                                const std::filesystem::path& mount_point);
  [[nodiscard]] Result<> write(std::string_view page) const;
};

// Gathers the nodes' records into a report. With --report, a node that leaves puts its record into the job
// directory, and the last writes the page.
class ReportCollector {
 public:
  ReportCollector(Node& node, StatsSampler& sampler, std::optional<ReportFile> file)
      : node_(node), sampler_(sampler), file_(std::move(file)) {}

  // The page, or else its figures as JSON.
  Async<std::string> compose(bool as_json);

  Task<> leave_record();
  Task<> write_file();
  // Why it was not written; else empty.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  Node& node_;
  StatsSampler& sampler_;
  std::optional<ReportFile> file_;
  std::string failure_;
};

}  // namespace cistern::daemon
