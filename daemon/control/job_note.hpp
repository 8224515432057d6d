#pragma once

#include <filesystem>

#include "daemon/control/channel.hpp"

// The file `status` in a job directory, by which a login node and the next job know what is undrained. It is
// one line of JSON, which docs/commands.md describes.
namespace cistern {

constexpr int kNoteFormat = 1;

// EPROTO if it is damaged or newer. A note that is returned has all its keys.
Result<Json> read_note(const std::filesystem::path& job_directory);

// "ck-2, ck-2/shard0 and 30 more"
std::string describe_undrained_paths(const Json& note);
// "rank 0 on node17, in /tmp/cache; ..."
std::string describe_holders(const Json& note, size_t most);

}  // namespace cistern
