#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "meta/cluster/placement.hpp"
#include "transport/base/time.hpp"
#include "transport/base/unique_fd.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::meta {

// The folder on shared storage where a job's nodes meet. It holds `secret`, `rank-R` (a node's address),
// `epoch-N`, `former-JOB`, `host-HASH`, `record-R`, `manifest` and `status`. The file system arbitrates: a
// file appears whole, and for one claimant only. Calls block.
class JobDirectory {
 public:
  static constexpr size_t kLargestFile = size_t{64} << 20U;

  // Makes it if it is missing.
  static Result<JobDirectory> open(const std::filesystem::path& path);
  // The latest epoch there; or the last of `former_job`, which is kept if that job had lost a node. Makes
  // nothing.
  static Result<Epoch> inspect(const std::filesystem::path& path, std::optional<uint64_t> former_job = {});

  // The first node to ask makes it. EACCES if another user has, or can read it.
  Result<Secret> secret();

  // Returns the address that the rank's file holds afterwards: `address`, unless another node came first.
  Result<std::string> claim_rank(Rank rank, const std::string& address);
  Result<std::string> address_of(Rank rank);
  void forget_rank(Rank rank);

  // Returns the epoch that has won that number. Epoch 1 clears away those of an earlier job of the same name.
  // ESTALE if the directory has been removed, or has gone to another job.
  Result<Epoch> claim_epoch(const Epoch& epoch);
  // Number 0 if there is none. EPROTO for a newer format.
  Result<Epoch> latest_epoch();
  // For a journal whose own job directory has gone: makes `epoch` one that can be followed.
  Result<> plant_epoch(const Epoch& epoch);
  void forget_epochs() { erase_starting("epoch-"); }
  // For a launcher that numbers no nodes: says how many tasks this host has, and returns that of all hosts so
  // far. It may be repeated.
  Result<std::map<uint64_t, uint32_t>> answer_roll_call(uint64_t host, uint32_t tasks);
  // Where earlier launches may have answered too: takes back this host's answer, and all that are older than
  // `age`.
  Result<> forget_old_answers(uint64_t host, Duration age);
  // Replaces the note for people and for later jobs, in one step.
  Result<> write_note(std::string_view content);
  void erase_note();
  // See DrainManifest.
  Result<> write_manifest(std::string_view content) { return replace("manifest", content); }
  Result<std::string> read_manifest() { return read("manifest"); }
  Result<> erase_manifest();
  // What a node that leaves has recorded for the job's report.
  Result<> write_record(Rank rank, std::string_view content);
  Result<std::string> read_record(Rank rank);
  // Leaves alone what is not Cistern's.
  void remove();
  void remove_if_unused();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  // Returns the name of a new file with that content.
  Result<std::string> write_draft(std::string_view content);
  Result<std::string> claim(const std::string& name, std::string_view content);
  // The same before this node has a rank, which would keep the directory from being removed.
  Result<std::string> claim_first(const std::string& name, std::string_view content);
  Result<> make();
  Result<> link_without_links(const std::string& draft, const std::string& name);
  void erase(const std::string& name);
  Result<> replace(const std::string& name, std::string_view content);
  Result<std::string> read(const std::string& name);
  Result<Epoch> read_epoch(const std::string& name);
  Result<Epoch> former_epoch(uint64_t job);
  std::vector<std::string> names_starting(std::string_view prefix);
  void erase_starting(std::string_view prefix);

  std::filesystem::path path_;
  UniqueFd directory_;
};

}  // namespace cistern::meta
