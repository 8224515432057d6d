#pragma once

#include <filesystem>

#include "daemon/ipc/channel.hpp"
#include "daemon/status/node_status.hpp"
#include "transport/base/error.hpp"

// The file `status` in a job directory, by which a login node and the next job know what is undrained. It is
// one line of JSON, which docs/commands.md describes.
namespace cistern::daemon {

constexpr int kNoteFormat = 1;

// A cache that undrained data or the journal is in.
struct NoteHolder {
  uint32_t rank = 0;
  std::string host;
  std::string cache;
  uint64_t bytes = 0;
};
CISTERN_JSON(NoteHolder, rank, host, cache, bytes)

struct JobNote {
  int format = kNoteFormat;
  std::string job;
  std::string id;
  std::string seat;
  std::string backing;
  std::string host;
  int pid = 0;
  double written_at = 0;
  bool ending = false;
  uint32_t members = 0;
  JobDrain drain;
  std::vector<NoteHolder> holders;
};
CISTERN_JSON(JobNote, format, job, id, seat, backing, host, pid, written_at, ending, members, drain, holders)

// EPROTO if it is damaged or newer.
Result<JobNote> read_note(const std::filesystem::path& job_directory);

// "ck-2, ck-2/shard0 and 30 more"
std::string describe_undrained_paths(const JobDrain& drain);
// "rank 0 on node17, in /tmp/cache; ..."
std::string describe_holders(const JobNote& note, size_t most);

}  // namespace cistern::daemon
