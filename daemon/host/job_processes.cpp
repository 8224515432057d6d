#include "daemon/host/job_processes.hpp"

#include <filesystem>
#include <fstream>

#include "daemon/text/words.hpp"

namespace cistern::daemon {

bool has_process_with(const std::string& setting, std::string_view unless) {
  std::error_code error;
  for (const auto& process : std::filesystem::directory_iterator("/proc", error)) {
    if (!to_number(process.path().filename().native())) continue;
    std::ifstream environment(process.path() / "environ");
    bool has_it = false;
    bool is_exempt = false;
    for (std::string found; std::getline(environment, found, '\0');) {
      has_it = has_it || found == setting;
      is_exempt = is_exempt || (!unless.empty() && found.starts_with(unless));
    }
    if (has_it && !is_exempt) return true;
  }
  return false;
}

}  // namespace cistern::daemon
