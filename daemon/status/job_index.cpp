#include "daemon/status/job_index.hpp"

#include "daemon/host/control_endpoint.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

// Empty without a home directory.
filesystem::path job_index() {
  const auto home = variable("HOME");
  return home ? filesystem::path(*home) / ".cistern/jobs" : filesystem::path();
}

}  // namespace

void add_to_job_index(const filesystem::path& job_directory) {
  std::error_code error;
  filesystem::create_directories(job_index(), error);
  if (!error)
    filesystem::create_directory_symlink(job_directory, job_index() / key_of(job_directory.native()), error);
}

void remove_from_job_index(const filesystem::path& job_directory) {
  std::error_code error;
  if (!job_index().empty() && !filesystem::exists(job_directory / "status", error) && !error)
    filesystem::remove(job_index() / key_of(job_directory.native()), error);
}

std::vector<filesystem::path> indexed_jobs() {
  std::vector<filesystem::path> jobs;
  std::error_code error;
  for (const auto& link : filesystem::directory_iterator(job_index(), error)) {
    filesystem::path directory = filesystem::read_symlink(link, error);
    // This machine may not have that store.
    if (filesystem::exists(directory.parent_path().parent_path(), error)) remove_from_job_index(directory);
    if (filesystem::exists(directory, error)) jobs.push_back(std::move(directory));
  }
  return jobs;
}

std::vector<filesystem::path> meeting_places(const filesystem::path& backing) {
  std::vector places{backing / ".cistern"};
  if (const auto home = variable("HOME"))
    places.push_back(filesystem::path(*home) / ".cistern" / key_of(backing.native()));
  return places;
}

}  // namespace cistern::daemon
