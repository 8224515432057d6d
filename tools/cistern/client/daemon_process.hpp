#pragma once

#include "daemon/ipc/channel.hpp"
#include "tools/cistern/layer.hpp"

namespace cistern::cli {

using Words = std::vector<std::string>;

// As the first argument of `cistern`, which a launcher has started on another node: become the daemon.
constexpr std::string_view kStepArgument = "--daemon";

std::string own_program();
// For `exec`. They point into `words`.
std::vector<char*> to_arguments(Words& words);

// Executes the `cisternd` that is beside this program. Returns only on failure.
Outcome become_daemon(Words arguments);
// Starts it in the background, and returns when the mount is usable.
Outcome start_daemon(Words arguments);

// For a child that is to outlast this command: a session of its own, and none of this command's files, since
// whoever reads its output must not wait for the child. It keeps `kept` as each of the descriptors `as`.
void detach(int kept, std::initializer_list<int> as);

// As a shell gives it: 128 and the signal for a child that was killed.
int to_exit_status(int wait_status);
int await_child(pid_t child);

}  // namespace cistern::cli
