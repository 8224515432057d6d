#pragma once

#include <functional>
#include <span>

#include "daemon/launcher/ancestry.hpp"

// Which launcher has started this process. Variables alone can't say: launchers nest, and a job that a task
// submits inherits those of the task's own.
namespace cistern::daemon {

using Environment = std::function<std::optional<std::string>(const char*)>;

// In the order in which they are usually nested, from the inside.
enum class Launcher { kTorchrun, kOpenMpi, kHydra, kFlux, kSrun, kPals, kPbsdsh, kBlaunch, kKubernetes };

std::string_view name_of(Launcher launcher);

// The innermost of those whose variables are set and still hold. Several, if the ancestors can't tell.
std::vector<Launcher> find_innermost_launchers(const Environment& environment, const Ancestry& ancestry);

// Whether the variable was set before the nearest known launcher or scheduler started this process.
bool is_handed_down(const char* name, const Environment& environment, const Ancestry& ancestry);

}  // namespace cistern::daemon
