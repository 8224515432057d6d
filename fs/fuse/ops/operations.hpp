#pragma once

#include "fs/fuse/ops/async_replies.hpp"
#include "fs/fuse/ops/vfs.hpp"
#include "fs/vfs/names/directory_cursor.hpp"
#include "fs/vfs/names/last_lookups.hpp"

namespace cistern::fs {

using Answer = AsyncReplies::Answer;

// What libfuse hands to every handler.
struct Adapter {
  Adapter(const Vfs& parts, AsyncReplies replies, std::function<void(fuse_conn_info&)> negotiator,
          Ledger& ledger, bool skips_flush)
      : vfs(parts),
        deferred(std::move(replies)),
        negotiate(std::move(negotiator)),
        cursors(parts.tree, ledger),
        may_skip_flush(skips_flush) {}

  Vfs vfs;
  AsyncReplies deferred;
  std::function<void(fuse_conn_info&)> negotiate;
  DirectoryCursors cursors;
  bool may_skip_flush;
  // See ConnectionNote.
  uint64_t salt = 0;
  // Else requests on files come without a handle.
  bool sees_opens = true;
  Synchronized<LastLookups> last_lookups;
};

inline Adapter& adapter_of(fuse_req_t request) {
  return *static_cast<Adapter*>(::fuse_req_userdata(request));
}
inline InodePtr inode_of(fuse_req_t request, fuse_ino_t ino) {
  return adapter_of(request).vfs.inodes.at(FuseIno{ino});
}

inline HandlePtr handle_of(fuse_req_t request, const fuse_file_info* file) {
  return adapter_of(request).vfs.files.at(HandleId{file->fh});
}

inline Result<HandlePtr> reader_of(fuse_req_t request, fuse_ino_t ino, const fuse_file_info* file) {
  const Adapter& adapter = adapter_of(request);
  if (adapter.sees_opens) return handle_of(request, file);
  return adapter.vfs.implicit_handles.for_reading(inode_of(request, ino), ::fuse_req_ctx(request)->pid);
}

// Runs `work(vfs)` on the loop, and sends the answer that it gives.
template <class Work>
void defer(fuse_req_t request, Work work) {
  Adapter& adapter = adapter_of(request);
  adapter.deferred.answer(request, [&vfs = adapter.vfs, work = std::move(work)](
                                       const AsyncReplies::Interrupted&) mutable { return work(vfs); });
}

// No other request of the mount has the same.
inline uint64_t request_number() { return Request::current->header().unique; }
// New files take their ids from these. So files that are made together are neighbours in every table.
inline CallId call_of(fuse_req_t request) { return CallId{adapter_of(request).salt + request_number()}; }
// Whether a daemon has carried it out, and died before it answered.
inline bool is_done(fuse_req_t request) {
  return Request::current->is_repeated && adapter_of(request).vfs.resumer.is_done(call_of(request));
}
// The error that a repeated request gets if it has been carried out already, or 0.
inline int if_repeated(int error) { return Request::current->is_repeated ? error : 0; }

void reply_success(fuse_req_t request);
Async<AsyncReplies::Answer> answer_with_success(Async<> work, int harmless = 0);
fuse_entry_param to_entry_reply(const Status& status);
NewObject new_object(fuse_req_t request, mode_t mode);

// These only translate.
void add_name_operations(fuse_lowlevel_ops& operations);
void add_directory_operations(fuse_lowlevel_ops& operations);
void add_attribute_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);

}  // namespace cistern::fs
