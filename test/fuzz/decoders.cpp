// A libFuzzer target for all that a daemon decodes: messages from other nodes, and what it has stored. The
// first byte chooses the type.

#include "daemon/cache/cache_owner.pb.h"
#include "daemon/layer.hpp"
#include "daemon/lifecycle/requeue.pb.h"
#include "fs/buffer/buffer.pb.h"
#include "fs/cache/policy/cache.pb.h"
#include "fs/drain/plan/drain.pb.h"
#include "fs/prefetch/list/prefetch.pb.h"
#include "fs/replica/replica.pb.h"
#include "fs/vfs/inode/vfs.pb.h"
#include "meta/lock/lock_table.hpp"
#include "meta/lock/locks.pb.h"
#include "meta/model/layout.hpp"
#include "meta/model/xattrs.hpp"
#include "meta/ops/ops.hpp"
#include "meta/shard/directory_lease.hpp"
#include "test/meta/test_journal.hpp"

namespace cistern::daemon {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

// What takes a decoded message apart further.
void interpret(const google::protobuf::MessageLite& /*message*/) {}

void interpret(const StoredLayout& stored) {
  Layout layout(stored);
  uint64_t reached = 0;
  for (const Extent& extent : layout.extents()) {
    require(extent.offset >= reached && extent.end() > extent.offset);
    reached = extent.end();
  }
  layout.apply(Layout(stored));
  layout.truncate(stored.size() / 2);
  require(Layout(layout.to_stored()).extents() == layout.extents());
}

void interpret(const Entry& entry) {
  interpret(entry.content());
  Entry child;
  child.set_mode(S_IFDIR | 0777);
  inherit_permissions(child, entry, 022);
  for (const Xattr& xattr : entry.xattrs()) set_xattr(child, xattr);
  std::ignore = xattr_value(child, kAccessAcl);
  require(!printable(entry.name()).contains('\n'));
}

void interpret(const Record& record) {
  interpret(record.entry());
  interpret(record.patch());
}

void interpret(const Change& change) {
  static TestJournal journal;
  static const bool filled =
      journal.make("d", S_IFDIR) && journal.write("d/f", 100) && journal.link("d/f", "g");
  require(filled);
  std::ignore = evaluate_change(journal.journal(), change);
}

void interpret(const Epoch& epoch) {
  Epoch next = following(epoch);
  exclude(next, home_of(epoch, 1), true);
  if (!epoch.lost().empty()) admit(next, epoch.lost(0), 0);
}

void interpret(const Page& page) {
  DirectoryLease lease;
  lease.add(page);
  std::ignore = lease.read(page.first(), 2);
}

void interpret(const LockList& list) {
  LockTable table;
  for (const Lock& lock : list.locks()) {
    if (!table.conflict(lock)) table.set(lock);
  }
}

template <class Message>
void decode(std::span<const uint8_t> bytes) {
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
  require(Message().ParseFromString(message.SerializeAsString()));
  interpret(message);
}

template <class... Messages>
void decode_any(size_t type, std::span<const uint8_t> bytes) {
  constexpr std::array kDecoders{decode<Messages>...};
  kDecoders.at(type % kDecoders.size())(bytes);
}

}  // namespace
}  // namespace cistern::daemon

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cistern::daemon;
  if (size == 0) return 0;
  decode_any<Change, Record, Entry, StoredLayout, Epoch, Page, LockList, Changed, Confirm, Describe, Locate,
             Located, Verify, Apply, Batch, Replicate, CachedReplies, ReadChanges, Join, Rejoin, Joined,
             Announce, Leave, Heartbeat, HeartbeatReply, ReadNames, Recheck, Rechecked, Recall, SetLock,
             LockAnswer, ListLocks, FetchChunk, ReadExtent, ReadBlocks, LocateReplicas, ReplicaLocations,
             TakeCopies, Taken, BlockReport, ReportDamage, Retire, Upload, CancelUpload, Writing, FindOpen,
             AwaitDrain, DrainStatus, AwaitCopies, CopyState, StoredBurst, StoredStep, StoredManifest,
             RecoverAttempt, AttemptState, Position, Share, Shared, CountHoldings, Holdings, CacheOwner,
             FetchChunks, Fetched, Referral, KeptChunks, ManifestPage, Warm, Warmed, FindCached, HandOver,
             SyncCopies, JobSynced, UploadGrant, RenewGrant, Forecast, Pacing, EpochUpdate, Forward,
             FetchEpoch, History, BusyUpdate, CatchUp, FindName, FoundName, ForgetNames, RelayRead,
             RelayRecheck>(data[0], {data + 1, size - 1});
  return 0;
}
