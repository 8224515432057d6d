#include <fcntl.h>

#include <cstring>
#include "fs/fuse/ops/operations.hpp"
#include "fs/vfs/file/processes.hpp"

namespace cistern::fs {
namespace {

void fill_in(fuse_req_t request, fuse_file_info& file, const Opened& opened) {
  file.fh = raw(opened.handle);
  file.keep_cache = opened.keeps_pages ? 1 : 0;
  file.direct_io = opened.direct ? 1 : 0;
  file.noflush = !opened.needs_flush && adapter_of(request).may_skip_flush ? 1 : 0;
  libfuse::set_passthrough(file, opened.passthrough);
}

void reply_opened(fuse_req_t request, HandleTable& files, fuse_file_info file, const Opened& opened) {
  if (request != nullptr) fill_in(request, file, opened);
  if (request == nullptr || ::fuse_reply_open(request, &file) != 0) files.release(opened.handle);
}

void reply_never_again(fuse_req_t request) { ::fuse_reply_err(request, ENOSYS); }

// If it is repeated, an earlier daemon may have made its handle.
Async<Answer> release_on_failure(Vfs& vfs, HandleId handle, Async<Answer> opening) {
  auto opened = co_await std::move(opening);
  if (!opened) vfs.files.release(handle);
  co_return opened;
}

Async<Answer> open(Vfs& vfs, InodePtr inode, fuse_file_info file) {
  CO_LET(const Opened opened, co_await vfs.files.open(inode, file.flags, false, HandleId{file.fh}));
  co_return [&vfs, file, opened](fuse_req_t asked) { reply_opened(asked, vfs.files, file, opened); };
}

void on_open(fuse_req_t request, fuse_ino_t ino, fuse_file_info* info) {
  if (!adapter_of(request).sees_opens) return reply_never_again(request);
  HandleTable& files = adapter_of(request).vfs.files;
  const InodePtr inode = inode_of(request, ino);
  info->fh = request_number();
  if (const auto opened = files.try_open(inode, info->flags, HandleId{info->fh})) {
    if (!*opened) files.release(HandleId{info->fh});
    return *opened ? reply_opened(request, files, *info, **opened) : reply_error(request, opened->error());
  }
  defer(request, [inode, file = *info](Vfs& vfs) {
    return release_on_failure(vfs, HandleId{file.fh}, open(vfs, inode, file));
  });
}

Async<Answer> open_entry(Vfs& vfs, Entry entry, fuse_file_info file, bool created) {
  const InodePtr inode = vfs.inodes.remember(entry);
  const auto opened = co_await vfs.files.open(inode, file.flags, created, HandleId{file.fh});
  if (!opened) vfs.inodes.forget(inode->ino, 1);
  if (!opened) co_return Failure(opened.error());
  co_return [&vfs, inode, file, opened = *opened](fuse_req_t asked) mutable {
    const fuse_entry_param reply = to_entry_reply(vfs.attributes.as_known(*inode));
    if (asked != nullptr) fill_in(asked, file, opened);
    if (asked != nullptr && ::fuse_reply_create(asked, &reply, &file) == 0) return;
    vfs.files.release(opened.handle);
    vfs.inodes.forget(inode->ino, 1);
  };
}

Async<Answer> create(Vfs& vfs, InodePtr directory, std::string name, NewObject object, fuse_file_info file) {
  // Other nodes may make and delete it between any two steps.
  constexpr int kMaxAttempts = 100;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    auto entry = co_await vfs.tree.make(directory, name, object);
    if (entry) co_return co_await open_entry(vfs, std::move(*entry), file, true);
    if (entry.error().code != EEXIST || (file.flags & O_EXCL) != 0) co_return Failure(entry.error());
    entry = co_await vfs.tree.find(directory, name);
    if (entry && !is_file(*entry)) break;
    if (!entry && entry.error().code != ENOENT) co_return Failure(entry.error());
    if (!entry) continue;
    auto opened = co_await open_entry(vfs, std::move(*entry), file, false);
    if (!failed_with(opened, ESTALE)) co_return opened;
  }
  co_return fail(ESTALE);
}

void on_create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* info) {
  NewObject object = new_object(request, mode);
  object.opened = true;
  info->fh = request_number();
  defer(request,
        [directory = inode_of(request, parent), name = std::string(name), object, file = *info](Vfs& vfs) {
          return release_on_failure(vfs, HandleId{file.fh}, create(vfs, directory, name, object, file));
        });
}

bool is_in_memory(const Slices& slices) {
  return std::ranges::none_of(slices, [](const Slice& slice) { return slice.file != nullptr; });
}

// Whether copying them takes less time than waking a thread.
bool is_quick_to_send(const Slices& slices) {
  constexpr size_t kShortCopy = 64 << 10U;
  size_t bytes = 0;
  for (const Slice& slice : slices) bytes += slice.size;
  return bytes <= kShortCopy && is_in_memory(slices);
}

// A slice with neither memory nor a file stands for zeros.
char* memory_of(const Slice& slice) {
  static std::array<char, kChunkSize> zeros;
  return slice.memory != nullptr ? const_cast<char*>(slice.memory) : zeros.data();
}

// Bytes in a file are spliced, so that they are copied only once.
void reply_slices(fuse_req_t request, const Slices& slices) {
  if (request == nullptr) return;
  if (is_in_memory(slices) && slices.size() < IOV_MAX) {
    std::vector<iovec> parts;
    parts.reserve(slices.size());
    for (const Slice& slice : slices) parts.push_back({memory_of(slice), slice.size});
    return void(::fuse_reply_iov(request, parts.data(), static_cast<int>(parts.size())));
  }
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
      buffer->mem = memory_of(slice);
    }
    ++buffer;
  }
  ::fuse_reply_data(request, storage.data(), {});
}

void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, fuse_file_info* file) {
  const auto reader = reader_of(request, ino, file);
  if (!reader) return reply_error(request, reader.error());
  const HandlePtr& handle = *reader;
  const Vfs& parts = adapter_of(request).vfs;
  const Instant began = parts.settings.records ? Clock::now() : Instant();
  if (const auto slices = parts.reader.try_read(*handle, offset, size)) {
    reply_slices(request, *slices);
    if (parts.settings.records) parts.reader.local_times().note(Clock::now() - began);
    return;
  }
  const bool fills_pages = !handle->direct && (file->flags & O_DIRECT) == 0;
  defer(request, [handle, offset, size, fills_pages](Vfs& vfs) -> Async<Answer> {
    const InodePtr& inode = handle->inode;
    const auto version = [&] {
      const auto locked = inode->state.lock();
      return std::pair(locked->entry.generation(), locked->view().size());
    };
    const auto before = version();
    CO_LET(Slices slices, co_await vfs.reader.read(inode, offset, size));
    // The read has found a shorter file from outside. The kernel takes no size from an answer that an
    // invalidation has overtaken, and would pad this with zeros. After an error it asks again.
    if (const auto now = version(); fills_pages && now.first != before.first &&
                                    now.second < std::min<uint64_t>(before.second, offset + size))
      co_return fail(ESTALE);
    BlockingPool* const aside = is_quick_to_send(slices) ? nullptr : &vfs.replies;
    co_return Answer([slices = std::move(slices)](fuse_req_t asked) { reply_slices(asked, slices); }, aside);
  });
}

void on_write(fuse_req_t request, fuse_ino_t /*ino*/, const char* data, size_t size, off_t offset,
              fuse_file_info* file) {
  const HandlePtr handle = handle_of(request, file);
  const bool append = (file->flags & O_APPEND) != 0 && file->writepage == 0;
  const auto acknowledge = [request, size] { ::fuse_reply_write(request, size); };
  if (is_done(request)) return acknowledge();
  WriteCall call{call_of(request)};
  handle->note_writer(::fuse_req_ctx(request)->pid);
  const bool is_early = append && (file->flags & O_DIRECT) != 0 && Writer::has_overtaken(*handle, offset);
  Writer& writer = adapter_of(request).vfs.writer;
  if (const auto written = is_early
                               ? std::nullopt
                               : writer.try_write(*handle, offset, {data, size}, append, call, acknowledge)) {
    if (!*written) reply_error(request, written->error());
    return;
  }
  defer(request,
        [handle, offset, copy = std::string(data, size), append, is_early,
         call = std::move(call)](Vfs& vfs) mutable -> Async<Answer> {
          if (is_early) co_await vfs.writer.await_earlier_pieces(handle, offset);
          CO_TRY(co_await vfs.writer.write(handle, offset, copy, append, &call));
          co_return [count = copy.size()](fuse_req_t asked) {
            if (asked != nullptr) ::fuse_reply_write(asked, count);
          };
        });
}

void on_flush(fuse_req_t request, fuse_ino_t /*ino*/, fuse_file_info* file) {
  if (!adapter_of(request).sees_opens) return reply_never_again(request);
  const HandlePtr handle = handle_of(request, file);
  const pid_t closer = ::fuse_req_ctx(request)->pid;
  const pid_t writer = handle->writer;
  // Such as a forked child, which would make half a file pass for closed.
  const bool is_bystander = writer > 0 && are_of_different_processes(closer, writer);
  if (!is_bystander && writer != 0 && is_ending_by_signal(closer)) Committer::note_interrupted(*handle);
  const auto flushed = is_bystander ? Result<>{} : adapter_of(request).vfs.committer.try_flush(*handle);
  if (flushed &&
      !adapter_of(request).vfs.locks.has_or_awaits(handle->inode->id, /*is_flock=*/false, file->lock_owner)) {
    return *flushed ? reply_success(request) : reply_error(request, flushed->error());
  }
  defer(request, [handle, flushed, owner = file->lock_owner](Vfs& vfs) -> Async<Answer> {
    Result<> outcome = flushed.value_or(Result<>{});
    if (!flushed) outcome = co_await vfs.committer.flush(handle);
    CO_TRY(co_await vfs.locks.release_ranges(handle, owner));
    CO_TRY(outcome);
    co_return reply_success;
  });
}

void on_lseek(fuse_req_t request, fuse_ino_t ino, off_t offset, int whence, fuse_file_info* /*file*/) {
  defer(request, [inode = inode_of(request, ino), offset, whence](Vfs& vfs) -> Async<Answer> {
    CO_LET(const uint64_t found, co_await vfs.holes.seek(inode, offset, whence == SEEK_DATA));
    co_return [found](fuse_req_t asked) {
      if (asked != nullptr) ::fuse_reply_lseek(asked, static_cast<off_t>(found));
    };
  });
}

void on_fallocate(fuse_req_t request, fuse_ino_t /*ino*/, int mode, off_t offset, off_t length,
                  fuse_file_info* file) {
  defer(request, [handle = handle_of(request, file), mode, offset, length](Vfs& vfs) {
    return answer_with_success(vfs.holes.allocate(handle, mode, offset, length));
  });
}

void sync(fuse_req_t request, fuse_ino_t ino, HandlePtr handle) {
  defer(request, [inode = inode_of(request, ino), handle = std::move(handle)](Vfs& vfs) {
    return answer_with_success(vfs.syncer.sync(inode, handle));
  });
}

// libfuse has changed the type of `command`.
template <class Command>
void on_ioctl(fuse_req_t request, fuse_ino_t ino, Command command, void* /*argument*/, fuse_file_info* file,
              unsigned flags, const void* input, size_t input_size, size_t /*output_size*/) {
  bypass::Exchange asked;
  // Older kernels would pass ENOSYS on.
  if (static_cast<uint32_t>(command) != bypass::kAsk || (flags & FUSE_IOCTL_DIR) != 0 ||
      input_size != sizeof asked)
    return reply_error(request, {ENOTTY});
  std::memcpy(&asked, input, sizeof asked);
  const auto reader = reader_of(request, ino, file);
  if (!reader) return reply_error(request, reader.error());
  const auto granted = adapter_of(request).vfs.whole_files.grant(**reader, asked.socket);
  if (!granted) return reply_error(request, granted.error());
  ::fuse_reply_ioctl(request, 0, &*granted, sizeof *granted);
}

void on_release(fuse_req_t request, fuse_ino_t /*ino*/, fuse_file_info* file) {
  adapter_of(request).vfs.files.release(HandleId{file->fh});
  reply_success(request);
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = on_open;
  operations.create = on_create;
  operations.read = on_read;
  operations.write = on_write;
  operations.flush = on_flush;
  operations.fsync = [](fuse_req_t request, fuse_ino_t ino, int, fuse_file_info* file) {
    sync(request, ino, adapter_of(request).sees_opens ? handle_of(request, file) : nullptr);
  };
  operations.fsyncdir = [](fuse_req_t request, fuse_ino_t ino, int, fuse_file_info*) {
    sync(request, ino, nullptr);
  };
  operations.release = on_release;
  operations.lseek = on_lseek;
  operations.fallocate = on_fallocate;
  operations.ioctl = on_ioctl;
}

}  // namespace cistern::fs
