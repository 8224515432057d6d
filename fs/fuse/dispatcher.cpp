#include "fs/fuse/dispatcher.hpp"

namespace cistern::fs {
namespace {

// Those whose entries its handler needs; 0 for none.
std::array<FuseIno, 2> inodes_in(const Request& request) {
  const fuse_in_header header = request.header();
  switch (header.opcode) {
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_RELEASEDIR:
      return {};
    // Each begins with its other inode.
    case FUSE_LINK:
    case FUSE_RENAME:
    case FUSE_RENAME2:
      return {FuseIno{header.nodeid}, FuseIno{request.argument<uint64_t>()}};
    default:
      return {FuseIno{header.nodeid}};
  }
}

// For an inode that can't be restored. After ESTALE the kernel looks the path up again. 0 if it is handled
// anyway.
int refusal_of(const Request& request, const Error& error) {
  switch (request.header().opcode) {
    case FUSE_FLUSH:
    case FUSE_RELEASE:
      return 0;
    case FUSE_FALLOCATE:
    case FUSE_FSYNC:
    case FUSE_READ:
    case FUSE_WRITE:
      return EIO;
    default:
      return error.code == ESTALE ? ESTALE : EIO;
  }
}

BlockingPool& pool_for(const Request& request, const Vfs& vfs) {
  const uint32_t opcode = request.header().opcode;
  return opcode == FUSE_READ ? vfs.replies : opcode == FUSE_WRITE ? vfs.late_writes : vfs.late_requests;
}

}  // namespace

void Dispatcher::dispatch(const Request& request) {
  const auto is_ready = [this](FuseIno ino) { return vfs_.resumer.is_ready(ino); };
  if (std::ranges::all_of(inodes_in(request), is_ready)) return request.process(session_);
  dispatch_later(request);
}

void Dispatcher::dispatch_later(const Request& request) {
  // The drain must wait for it as for one that has been handled.
  std::optional<uint64_t> release;
  if (request.header().opcode == FUSE_RELEASE) release = vfs_.committer.begin_release();
  loop_.spawn([this, bytes = std::vector(request.bytes.begin(), request.bytes.end()),
               is_repeated = request.is_repeated, release, note = note_request(ledger_, request)] {
    return restore_and_process({bytes, is_repeated}, release);
  });
}

Task<> Dispatcher::restore_and_process(Request request, std::optional<uint64_t> release) {
  int refusal = 0;
  for (const FuseIno ino : inodes_in(request)) {
    const InodePtr inode = vfs_.inodes.if_known(ino);
    if (!inode) continue;
    const auto restored = co_await vfs_.resumer.restore(inode);
    if (!restored) refusal = refusal_of(request, restored.error());
  }
  if (!is_finished_) {
    ++processing_;
    co_await pool_for(request, vfs_).run([&] {
      if (refusal == 0) return request.process(session_);
      // An earlier daemon may have opened a file for it.
      vfs_.files.release(HandleId{request.header().unique});
      request.refuse(::fuse_session_fd(session_), refusal);
    });
    --processing_;
  }
  if (release) vfs_.committer.end_release(*release);
}

Task<> Dispatcher::finish() {
  is_finished_ = true;
  while (processing_ > 0) co_await loop_.sleep(1ms);
}

void Dispatcher::repeat_unanswered() {
  std::set<uint64_t> seen;
  const auto repeat = [&](std::span<const char> bytes) {
    Request request{bytes, true};
    request.bytes = bytes.first(std::min<size_t>(bytes.size(), request.header().len));
    if (request.bytes.empty() || !seen.insert(request.header().unique).second) return;
    if (!request.is_unanswered(session_)) return;
    dispatch_later(request);
    if (request.header().opcode == FUSE_SETLKW) request.ask_for_interrupt(session_);
  };
  ledger_.take<RequestNote>([&](const RequestNote& known, Ledger::Note) { repeat(known.request()); });
  for (const std::span<const char> buffer : ledger_.buffers()) repeat(buffer);
}

}  // namespace cistern::fs
