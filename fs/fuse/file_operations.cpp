#include <fcntl.h>
#include <sys/file.h>

#include "fs/fuse/operations.hpp"

namespace cistern {
namespace {

using Answer = Deferred::Answer;

HandlePtr handle_of(fuse_req_t request, const fuse_file_info* file) {
  return adapter_of(request).vfs.files.at(HandleId{file->fh});
}

void fill_in(fuse_file_info& file, const Opened& opened) {
  file.fh = raw(opened.handle);
  file.keep_cache = opened.keeps_pages ? 1 : 0;
  file.direct_io = opened.direct ? 1 : 0;
  file.noflush = opened.needs_flush ? 0 : 1;
  libfuse::set_passthrough(file, opened.passthrough);
}

void on_open(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  Files& files = adapter_of(request).vfs.files;
  const auto opened = files.open(inode_of(request, node), file->flags, false);
  if (!opened) return reply_error(request, opened.error());
  fill_in(*file, *opened);
  if (::fuse_reply_open(request, file) != 0) files.release(opened->handle);
}

void reply_created(fuse_req_t request, Vfs& vfs, const Entry& entry, fuse_file_info file, bool created) {
  const NodeId node = vfs.tree.remember(entry).node;
  const auto opened = vfs.files.open(vfs.inodes.at(node), file.flags, created);
  const fuse_entry_param reply = to_entry_reply(vfs.tree.remember(entry));
  if (opened) fill_in(file, *opened);
  if (!opened && request != nullptr) reply_error(request, opened.error());
  const bool heard = opened && request != nullptr && ::fuse_reply_create(request, &reply, &file) == 0;
  if (opened && !heard) vfs.files.release(opened->handle);
  vfs.inodes.forget(node, 1);
  if (!heard) vfs.inodes.forget(NodeId{reply.ino}, 1);
}

void on_create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* info) {
  defer(request,
        [directory = inode_of(request, parent), name = std::string(name), mode,
         file = *info](Vfs& vfs) -> Async<Answer> {
          auto entry = co_await vfs.tree.make(directory, name, mode);
          const bool created = entry.has_value();
          // Another node has made it since the kernel looked.
          if (failed_with(entry, EEXIST) && (file.flags & O_EXCL) == 0) {
            entry = co_await vfs.tree.find(directory, name);
            if (!entry || !is_file(*entry)) co_return fail(ESTALE);
          }
          if (!entry) co_return Failure(entry.error());
          co_return [&vfs, made = std::move(*entry), file, created](fuse_req_t asked) {
            if (asked != nullptr || created) reply_created(asked, vfs, made, file, created);
          };
        });
}

// Bytes in a file are spliced, so that they are copied only once.
void reply_slices(fuse_req_t request, const Slices& slices) {
  static std::array<char, kChunkSize> zeros;
  if (request == nullptr) return;
  if (slices.empty()) return void(::fuse_reply_buf(request, nullptr, 0));
  // libfuse would pass a short read on as the end of the file.
  for (const Slice& slice : slices) {
    struct stat status{};
    if (slice.file && (::fstat(slice.file->get(), &status) != 0 ||
                       std::cmp_less(status.st_size, slice.file_offset + slice.size))) {
      return reply_error(request, {EIO, "a file in the cache is shorter than it was"});
    }
  }
  std::vector<fuse_bufvec> storage(slices.size());  // room for the flexible array
  storage[0].count = slices.size();
  auto* buffer =
      reinterpret_cast<fuse_buf*>(reinterpret_cast<char*>(storage.data()) + offsetof(fuse_bufvec, buf));
  for (const Slice& slice : slices) {
    buffer->size = slice.size;
    if (slice.file) {
      buffer->flags = static_cast<fuse_buf_flags>(FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK | FUSE_BUF_FD_RETRY);
      buffer->fd = slice.file->get();
      buffer->pos = static_cast<off_t>(slice.file_offset);
    } else {
      buffer->mem = slice.memory != nullptr ? const_cast<char*>(slice.memory) : zeros.data();
    }
    ++buffer;
  }
  if (slices.size() == 1 && !slices[0].file) {
    ::fuse_reply_buf(request, static_cast<const char*>(storage[0].buf[0].mem), slices[0].size);
  } else {
    ::fuse_reply_data(request, storage.data(), {});
  }
}

void on_read(fuse_req_t request, fuse_ino_t /*node*/, size_t size, off_t offset, fuse_file_info* file) {
  const HandlePtr handle = handle_of(request, file);
  if (const auto slices = adapter_of(request).vfs.reader.read_here(*handle, offset, size)) {
    return reply_slices(request, *slices);
  }
  defer(request, [inode = handle->inode, offset, size](Vfs& vfs) -> Async<Answer> {
    CO_LET(Slices slices, co_await vfs.reader.read(inode, offset, size));
    co_return [slices = std::move(slices)](fuse_req_t asked) { reply_slices(asked, slices); };
  });
}

void on_write(fuse_req_t request, fuse_ino_t /*node*/, const char* data, size_t size, off_t offset,
              fuse_file_info* file) {
  const HandlePtr handle = handle_of(request, file);
  const bool append = (file->flags & O_APPEND) != 0 && file->writepage == 0;
  const auto written = adapter_of(request).vfs.writer.write(*handle, offset, {data, size}, append);
  if (written) return void(::fuse_reply_write(request, size));
  if (written.error().code != ENOSPC) return reply_error(request, written.error());
  defer(request, [handle, offset, copy = std::string(data, size), append](Vfs& vfs) -> Async<Answer> {
    CO_TRY(co_await vfs.writer.write_when_there_is_room(handle, offset, copy, append));
    co_return [count = copy.size()](fuse_req_t asked) {
      if (asked != nullptr) ::fuse_reply_write(asked, count);
    };
  });
}

void on_flush(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  const HandlePtr handle = handle_of(request, file);
  if (const auto flushed = Writer::flush_here(*handle)) {
    return *flushed ? reply_success(request) : reply_error(request, flushed->error());
  }
  defer(request, [handle](Vfs& vfs) { return answer_with_success(vfs.writer.flush(handle)); });
}

void on_fsync(fuse_req_t request, fuse_ino_t node, int /*data_only*/, fuse_file_info* /*file*/) {
  defer(request,
        [inode = inode_of(request, node)](Vfs& vfs) { return answer_with_success(vfs.writer.sync(inode)); });
}

void on_release(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  adapter_of(request).vfs.files.release(HandleId{file->fh});
  reply_success(request);
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations, bool shared) {
  operations.open = on_open;
  operations.create = on_create;
  operations.read = on_read;
  operations.write = on_write;
  operations.flush = on_flush;
  operations.fsync = on_fsync;
  operations.fsyncdir = on_fsync;
  operations.release = on_release;
  if (!shared) return;
  // Without these, each node's kernel would grant the same lock.
  operations.getlk = [](fuse_req_t request, fuse_ino_t, fuse_file_info*, struct flock*) {
    reply_error(request, {ENOLCK});
  };
  operations.setlk = [](fuse_req_t request, fuse_ino_t, fuse_file_info*, struct flock* lock, int) {
    ::fuse_reply_err(request, lock->l_type == F_UNLCK ? 0 : ENOLCK);
  };
  operations.flock = [](fuse_req_t request, fuse_ino_t, fuse_file_info*, int operation) {
    ::fuse_reply_err(request, (operation & LOCK_UN) != 0 ? 0 : ENOLCK);
  };
}

}  // namespace cistern
