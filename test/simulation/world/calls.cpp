#include "test/simulation/world/calls.hpp"

#include <fcntl.h>

namespace cistern::simulation {
namespace {

// A directory's may end with a slash.
std::filesystem::path trimmed(const std::string& path) {
  return path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
}

// As the kernel's LOOKUP is answered.
Async<Entry> look_up(Node& node, InodePtr directory, std::string name) {
  Result<Entry> leased = fail(ENOENT);
  const auto take = [&](const Entry* found) {
    if (found != nullptr) leased = *found;
  };
  if (node.vfs.tree.try_find(*directory, name, take)) co_return leased;
  co_return co_await node.vfs.tree.find(directory, name);
}

Async<InodePtr> walk(Node& node, std::filesystem::path path) {
  InodePtr reached = node.vfs.inodes.at(kRootIno);
  for (const auto& name : path) {
    CO_LET(const Entry entry, co_await look_up(node, reached, name));
    reached = node.vfs.inodes.remember(entry);
  }
  co_return reached;
}

Async<HandlePtr> try_to_open(Node& node, std::filesystem::path path, int flags) {
  CO_LET(const InodePtr directory, co_await walk(node, path.parent_path()));
  const std::string name = path.filename();
  auto entry = co_await look_up(node, directory, name);
  const bool creates = failed_with(entry, ENOENT) && (flags & O_CREAT) != 0;
  const NewObject file{
      .mode = S_IFREG | 0644, .uid = node.vfs.user.uid(), .gid = node.vfs.user.gid(), .opened = true};
  if (creates) entry = co_await node.vfs.tree.make(directory, name, file);
  if (!entry) co_return Failure(entry.error());
  const InodePtr inode = node.vfs.inodes.remember(*entry);
  CO_LET(const Opened opened, co_await node.vfs.files.open(inode, flags, creates));
  co_return node.vfs.files.at(opened.handle);
}

}  // namespace

// The kernel looks the path up once more.
Async<HandlePtr> open_file(Node& node, std::filesystem::path path, int flags) {
  auto opened = co_await try_to_open(node, path, flags);
  if (failed_with(opened, ESTALE)) opened = co_await try_to_open(node, path, flags);
  co_return opened;
}

Async<> close_file(Node& node, HandlePtr handle) {
  auto flushed = node.vfs.committer.try_flush(*handle);
  if (!flushed) flushed = co_await node.vfs.committer.flush(handle);
  CO_TRY(*flushed);
  node.vfs.files.release(handle->id);
  co_return Result<>{};
}

Async<> lock_file(Node& node, HandlePtr handle) {
  Lock lock;
  lock.set_owner(raw(handle->id));
  lock.set_flock(true);
  lock.set_last(INT64_MAX);
  lock.set_mode(Lock::EXCLUSIVE);
  const Locks::GivesUp never = [] { return false; };
  co_return co_await node.vfs.locks.set(handle, lock, never);
}

Async<> append_to_file(Node& node, std::string path, std::string bytes) {
  CO_LET(const HandlePtr handle, co_await open_file(node, path, O_WRONLY | O_CREAT | O_APPEND));
  CO_TRY(co_await node.vfs.writer.write(handle, 0, bytes, true));
  co_return co_await close_file(node, handle);
}

Async<> link_path(Node& node, std::string from, std::string to) {
  CO_LET(const InodePtr file, co_await walk(node, from));
  CO_LET(const InodePtr directory, co_await walk(node, trimmed(to).parent_path()));
  CO_TRY(co_await node.vfs.tree.link(file, directory, trimmed(to).filename()));
  co_return Result<>{};
}

// After an error the file stays open, as if its writer had been stopped there.
Async<> write_file(Node& node, FileWrite writing) {
  CO_LET(const HandlePtr handle,
         co_await open_file(node, writing.path, writing.offset ? O_WRONLY : O_WRONLY | O_CREAT | O_TRUNC));
  const size_t half = writing.offset ? 0 : writing.bytes.size() / 2;
  for (const auto& [from, to] :
       {std::pair<size_t, size_t>(half, writing.bytes.size()), std::pair<size_t, size_t>(0, half)}) {
    const std::string part = writing.bytes.substr(from, to - from);
    if (!part.empty())
      CO_TRY(co_await node.vfs.writer.write(handle, writing.offset.value_or(0) + from, part, false));
    // As when another node looks at it.
    if (from > 0 && writing.bytes.size() % 3 == 0) CO_TRY(co_await node.vfs.committer.share(handle->inode));
  }
  writing.closing();
  if (writing.syncs) CO_TRY(co_await node.vfs.syncer.sync(handle->inode, handle));
  co_return co_await close_file(node, handle);
}

Async<std::string> read_file(Node& node, std::string path) {
  CO_LET(const HandlePtr handle, co_await open_file(node, path, O_RDONLY));
  auto bytes = co_await read_range(node, handle, 0, kBulkSize);
  node.vfs.files.release(handle->id);
  co_return bytes;
}

Async<std::string> read_range(Node& node, HandlePtr handle, uint64_t offset, size_t size) {
  const auto slices = co_await node.vfs.reader.read(handle->inode, offset, size);
  if (!slices) co_return Failure(slices.error());
  std::string bytes;
  BufferPool pool(1);
  for (const Slice& slice : *slices) {
    CO_LET(const Bytes loaded, slice.file || slice.memory != nullptr
                                   ? slice.load(pool)
                                   : Bytes::from(std::string(slice.size, '\0')));
    bytes += loaded.view;
  }
  co_return bytes;
}

Async<> make_directory(Node& node, std::string path) {
  CO_LET(const InodePtr directory, co_await walk(node, trimmed(path).parent_path()));
  const NewObject object{.mode = S_IFDIR | 0755, .uid = node.vfs.user.uid(), .gid = node.vfs.user.gid()};
  CO_TRY(co_await node.vfs.tree.make(directory, trimmed(path).filename(), object));
  co_return Result<>{};
}

Async<> remove_path(Node& node, std::string path) {
  CO_LET(const InodePtr directory, co_await walk(node, trimmed(path).parent_path()));
  co_return co_await node.vfs.tree.remove(directory, trimmed(path).filename(), path.ends_with('/'));
}

Async<> rename_path(Node& node, std::string from, std::string to) {
  CO_LET(const InodePtr source, co_await walk(node, trimmed(from).parent_path()));
  CO_LET(const InodePtr destination, co_await walk(node, trimmed(to).parent_path()));
  co_return co_await node.vfs.tree.rename(source, trimmed(from).filename(), destination,
                                          trimmed(to).filename(), false);
}

}  // namespace cistern::simulation
