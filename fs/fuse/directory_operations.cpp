#include "fs/fuse/operations.hpp"

namespace cistern {
namespace {

// Offsets 1 and 2 follow "." and "..".
constexpr off_t kDotEntries = 2;
// From here on a listing gives the kernel no new inodes, so that a huge one fills nobody's memory.
constexpr size_t kMostListedInodes = 100'000;

void on_opendir(fuse_req_t request, fuse_ino_t node, fuse_file_info* info) {
  fuse_file_info file = *info;
  file.fh = ++adapter_of(request).last_cursor;
  const InodePtr inode = inode_of(request, node);
  if (adapter_of(request).vfs.attributes.surely_grants(*inode, R_OK))
    return void(::fuse_reply_open(request, &file));
  defer(request, [inode, file](Vfs& vfs) -> Async<Answer> {
    CO_TRY(co_await vfs.attributes.access(inode, R_OK));
    co_return [file](fuse_req_t asked) {
      if (asked != nullptr) ::fuse_reply_open(asked, &file);
    };
  });
}

void on_releasedir(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  defer(request, [&cursors = adapter_of(request).cursors, id = file->fh](Vfs&) -> Async<Answer> {
    cursors.erase(id);
    co_return reply_success;
  });
}

void reply_directory(fuse_req_t request, Vfs& vfs, const Inode& directory, const std::vector<Entry>& entries,
                     size_t size, off_t offset) {
  std::vector<char> reply(size);
  size_t used = 0;
  const auto add = [&](const char* name, const fuse_entry_param& entry) {
    used += ::fuse_add_direntry_plus(request, &reply[used], size - used, name, &entry, ++offset);
  };
  while (offset < kDotEntries) {
    fuse_entry_param dot{};
    dot.attr.st_mode = S_IFDIR;
    const std::scoped_lock lock(directory.mutex);
    dot.attr.st_ino = offset == 0 || directory.id == kRoot ? raw(directory.id) : directory.entry.parent();
    add(offset == 0 ? "." : "..", dot);
  }
  std::vector<NodeId> counted;
  for (const Entry& entry : entries) {
    if (used + ::fuse_add_direntry_plus(request, nullptr, 0, entry.name().c_str(), nullptr, 0) > size) break;
    fuse_entry_param described{};
    described.attr.st_ino = entry.id();
    described.attr.st_mode = entry.mode();
    if (vfs.inodes.size() < kMostListedInodes) described = to_entry_reply(vfs.attributes.remember(entry));
    if (described.ino != 0) counted.emplace_back(NodeId{described.ino});
    add(entry.name().c_str(), described);
  }
  if (::fuse_reply_buf(request, reply.data(), used) == 0) return;
  for (const NodeId node : counted) vfs.inodes.forget(node, 1);
}

void on_readdirplus(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset, fuse_file_info* file) {
  defer(request,
        [&cursors = adapter_of(request).cursors, id = file->fh, directory = inode_of(request, node), size,
         offset](Vfs& vfs) -> Async<Answer> {
          constexpr size_t kSmallestEntry = 160;
          auto cursor = cursors[id];
          if (!cursor) cursor = cursors[id] = std::make_shared<DirectoryCursor>(vfs.tree, directory);
          CO_LET(auto entries,
                 co_await cursor->read(std::max<off_t>(offset - kDotEntries, 0), size / kSmallestEntry + 1));
          co_return [&vfs, directory, entries = std::move(entries), size, offset](fuse_req_t asked) {
            if (asked != nullptr) reply_directory(asked, vfs, *directory, entries, size, offset);
          };
        });
}

}  // namespace

void add_directory_operations(fuse_lowlevel_ops& operations) {
  operations.opendir = on_opendir;
  operations.readdirplus = on_readdirplus;
  operations.releasedir = on_releasedir;
}

}  // namespace cistern
