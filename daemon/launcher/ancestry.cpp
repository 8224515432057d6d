#include "daemon/launcher/ancestry.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

namespace cistern::daemon {

Ancestry read_ancestry() {
  constexpr size_t kMaxAncestors = 100;
  Ancestry ancestry;
  for (pid_t process = ::getppid(); process > 0 && ancestry.size() < kMaxAncestors;) {
    const auto file = [&](const char* name) {
      return std::ifstream(fmt::format("/proc/{}/{}", process, name));
    };
    Ancestor& ancestor = ancestry.emplace_back();
    std::getline(file("comm"), ancestor.name);
    std::getline(file("cmdline"), ancestor.title, '\0');
    std::ifstream variables = file("environ");
    if (variables) ancestor.environment.emplace();
    for (std::string setting; std::getline(variables, setting, '\0');) {
      if (const size_t sign = setting.find('='); sign != std::string::npos)
        ancestor.environment->emplace(setting.substr(0, sign), setting.substr(sign + 1));
    }
    std::ifstream status = file("status");
    for (std::string line; std::getline(status, line) && !line.starts_with("Pid:");) continue;
    std::string key;
    if (!(status >> key >> process) || key != "PPid:") break;
  }
  return ancestry;
}

}  // namespace cistern::daemon
