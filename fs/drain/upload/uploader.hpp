#pragma once

#include "fs/backing/backing.hpp"
#include "fs/drain/plan/drain.pb.h"
#include "fs/replica/replica_reader.hpp"
#include "transport/async/single_flight.hpp"

namespace cistern::fs {

// Writes versions to the backing store when the drain asks. Every node has one.
class Uploader {
 public:
  Uploader(Cluster& cluster, const Backing& backing, ReplicaReader& replica_reader, BlockingPool& pool);

 private:
  // One upload that is under way.
  struct Transfer {
    const BackingFile& file;
    const bool& cancelled;
    // Each is one call on the store.
    std::vector<std::vector<Extent>> writes;
    bool is_in_order = false;
    size_t next = 0;
    uint64_t written = 0;
  };
  Async<Entry> write_version(const Upload& upload, const BackingFile& directory, const bool& cancelled);
  Async<Entry> write_at_once(const Upload& upload, const Backing& backing,
                             const std::vector<Extent>& extents);
  Async<Entry> write_in_parts(const Upload& upload, const Backing& backing, const bool& cancelled);
  Async<> write_in_grants(const Upload& upload, Transfer& transfer);
  Async<> use_grant(const UploadGrant& grant, Transfer& transfer);
  Async<Bytes> gather(const std::vector<Extent>& extents);
  Async<> write(const BackingFile& file, const std::vector<Extent>& extents);
  Async<Entry> carry_out(const Upload& upload);
  Async<Entry> on_upload(const Upload& upload);
  Async<> on_end_old(const EndOldUploads& request);
  Async<> on_cancel(const CancelUpload& request);

  Cluster& cluster_;
  const Backing& backing_;
  ReplicaReader& replica_reader_;
  BlockingPool& pool_;

  // Of the uploads under way, by their numbers.
  std::map<uint64_t, bool> cancelled_;
  // An upload's tenure and number.
  using Key = std::pair<uint64_t, uint64_t>;
  SingleFlight<Key, Result<Entry>> under_way_;
  std::map<Key, Result<Entry>> outcomes_;
  Key forgotten_up_to_;
};

// The member that holds most of its bytes.
Rank best_uploader(const Upload& upload, const Cluster& cluster);

// For what has just been made, and is `found`; but for a directory's times, which it gets after its burst.
Result<> set_first_attributes(const BackingFile& directory, const std::string& name, Entry found,
                              Entry wanted);

// An attribute that the store refuses is reported and skipped.
Result<> set_attributes_leniently(const BackingFile& directory, const std::string& name, const Entry& present,
                                  const Entry& wanted);

}  // namespace cistern::fs
