#include "fs/backing/hidden_names.hpp"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "fs/backing/copy.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

constexpr std::string_view kHiddenPrefix = ".cistern-";
constexpr size_t kDigits = 16;
// With this bit turned over, a job seems to be of another job directory.
constexpr uint64_t kLastingBit = uint64_t{1} << 63U;

uint64_t job_of(const std::string& hidden) {
  return std::stoull(hidden.substr(kHiddenPrefix.size(), kDigits), nullptr, 16);
}

}  // namespace

std::string hidden_name(uint64_t job, uint64_t number) {
  return fmt::format("{}{:016x}{:016x}", kHiddenPrefix, job, number);
}

std::string lasting_hidden_name(uint64_t job, uint64_t number) {
  return hidden_name(job ^ kLastingBit, number);
}

bool is_hidden(std::string_view name) {
  return name.starts_with(kHiddenPrefix) && name.size() == kHiddenPrefix.size() + 2 * kDigits &&
         name.find_first_not_of("0123456789abcdef", kHiddenPrefix.size()) == std::string::npos;
}

bool is_hidden_by(const std::string& name, uint64_t job) { return is_hidden(name) && job_of(name) == job; }

bool is_lasting_hidden_by(const std::string& name, uint64_t job) {
  return is_hidden_by(name, job ^ kLastingBit);
}

bool is_reserved(const DentryKey& place) {
  return (place.first == kRoot && place.second == ".cistern") || is_hidden(place.second);
}

bool is_leftover(const std::string& name, const Entry& found, uint64_t job, FileTime now) {
  if (!is_hidden(name) || (job_of(name) | kLastingBit) == (job | kLastingBit)) return false;
  return job_of(name) >> 32U == job >> 32U || (now - found.ctime()) * 1ns > kLeftoverAge;
}

void clear_leftover(const BackingFile& directory, const std::string& name, uint64_t job) {
  if (job_of(name) == job) return;
  const auto found = directory.stat(name);
  if (!found || !is_leftover(name, *found, job, file_time_now())) return;
  const auto is_ours = [user = ::geteuid()](const Entry& entry) { return user == 0 || entry.uid() == user; };
  if (!is_ours(*found)) return;
  // Its job may yet be recovered, and must find a half-built directory either whole or gone.
  const std::string doomed = is_directory(*found) ? hidden_name(job_of(name), random_number()) : name;
  if (doomed != name && !directory.rename(name, directory, doomed, true)) return;
  if (remove_tree(directory, doomed, is_ours)) spdlog::info("removed {}, which a dead job left", name);
}

}  // namespace cistern::fs
