#include "tools/cistern/process/preload.hpp"

#include <unistd.h>
#include <filesystem>

#include "daemon/text/words.hpp"
#include "tools/cistern/client/daemon_process.hpp"

namespace cistern::cli {
namespace {

constexpr std::string_view kBypassLibrary = "libcistern-bypass.so";

}  // namespace

Result<std::string> preload_with_bypass() {
  const std::filesystem::path programs = std::filesystem::path(own_program()).parent_path();
  std::error_code error;
  // Beside the program in a build folder.
  std::filesystem::path library = programs / kBypassLibrary;
  if (!std::filesystem::exists(library, error))
    library = (programs / CISTERN_LIBRARY_FOLDER / kBypassLibrary).lexically_normal();
  if (::access(library.c_str(), R_OK) != 0) {
    return fail(errno, "--bypass: can't read {}: {}; install Cistern again, or leave the option out",
                printable(library.native()), describe_errno(errno));
  }
  if (library.native().find_first_of(" :$") != std::string::npos) {
    return fail(
        EINVAL,
        "--bypass: LD_PRELOAD can't name {}; install Cistern under a path without a space, colon or dollar",
        printable(library.native()));
  }
  // Last, so that a profiler that is preloaded too still sees every call.
  std::string others = variable("LD_PRELOAD").value_or("");
  if (others.contains(kBypassLibrary)) return others;
  return others.empty() ? library.native() : others + ":" + library.native();
}

}  // namespace cistern::cli
