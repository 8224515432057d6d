#include "fs/fuse/ops/operations.hpp"

namespace cistern::fs {
namespace {

// Offsets 1 and 2 follow "." and "..".
constexpr off_t kDotEntries = 2;
// From here on a listing gives the kernel no new inodes, of which each takes 250 bytes here and 1 KiB there.
constexpr size_t kMaxListedInodes = 2'000'000;

uint64_t position_of(off_t offset) { return std::max<off_t>(offset - kDotEntries, 0); }

// The entries that fit in one reply.
class DirectoryReply {
 public:
  DirectoryReply(fuse_req_t request, const Inode& directory, size_t size, off_t offset)
      : request_(request), bytes_(size), offset_(offset) {
    const auto locked = directory.state.lock();
    if (offset_ == 0) add_name(".", directory.id, S_IFDIR);
    if (offset_ == 1) add_name("..", directory.id == kRoot ? kRoot : parent_of(locked->entry), S_IFDIR);
  }

  [[nodiscard]] bool has_room_for(const std::string& name) const {
    return used_ + ::fuse_add_direntry_plus(request_, nullptr, 0, name.c_str(), nullptr, 0) <= bytes_.size();
  }

  void add(const std::string& name, const fuse_entry_param& entry) {
    used_ += ::fuse_add_direntry_plus(request_, &bytes_[used_], bytes_.size() - used_, name.c_str(), &entry,
                                      ++offset_);
  }

  // The kernel keeps what it knows of the object.
  void add_name(const std::string& name, FileId id, mode_t mode) {
    fuse_entry_param entry{};
    entry.attr.st_ino = raw(id);
    entry.attr.st_mode = mode;
    add(name, entry);
  }

  bool send() { return ::fuse_reply_buf(request_, bytes_.data(), used_) == 0; }

 private:
  fuse_req_t request_;
  std::vector<char> bytes_;
  size_t used_ = 0;
  off_t offset_;
};

void on_opendir(fuse_req_t request, fuse_ino_t ino, fuse_file_info* info) {
  const InodePtr inode = inode_of(request, ino);
  info->fh = request_number();
  if (adapter_of(request).vfs.attributes.surely_grants(*inode, R_OK))
    return void(::fuse_reply_open(request, info));
  defer(request, [inode, file = *info](Vfs& vfs) -> Async<Answer> {
    CO_TRY(co_await vfs.attributes.access(inode, R_OK));
    co_return [file](fuse_req_t asked) {
      if (asked != nullptr) ::fuse_reply_open(asked, &file);
    };
  });
}

void on_releasedir(fuse_req_t request, fuse_ino_t /*ino*/, fuse_file_info* file) {
  adapter_of(request).cursors.release(file->fh);
  reply_success(request);
}

void reply_entries(DirectoryReply reply, Vfs& vfs, const std::vector<Entry>& entries) {
  std::vector<FuseIno> counted;
  for (const Entry& entry : entries) {
    if (!reply.has_room_for(entry.name())) break;
    if (vfs.inodes.size() >= kMaxListedInodes) {
      reply.add_name(entry.name(), id_of(entry), entry.mode());
      continue;
    }
    const Status status = vfs.attributes.remember(entry);
    counted.push_back(status.ino);
    reply.add(entry.name(), to_entry_reply(status));
  }
  if (reply.send()) return;
  for (const FuseIno ino : counted) vfs.inodes.forget(ino, 1);
}

void reply_names(DirectoryReply reply, DirectoryCursor& cursor, const Listing& listing, uint64_t first) {
  uint64_t position = first;
  for (; position < listing.items.size() && reply.has_room_for(listing.items[position].name); ++position) {
    const Listing::Item& item = listing.items[position];
    reply.add_name(item.name, item.id, item.mode);
  }
  cursor.note_given(listing, first, position);
  reply.send();
}

void on_readdirplus(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, fuse_file_info* file) {
  const InodePtr directory = inode_of(request, ino);
  const auto cursor = adapter_of(request).cursors.at(file->fh, directory);
  if (const auto listing = cursor->try_read(offset == 0))
    return reply_names({request, *directory, size, offset}, *cursor, *listing, position_of(offset));
  defer(request, [cursor, directory, size, offset](Vfs& vfs) -> Async<Answer> {
    constexpr size_t kSmallestEntry = 160;
    CO_LET(auto entries, co_await cursor->read(position_of(offset), size / kSmallestEntry + 1));
    co_return [&vfs, directory, entries = std::move(entries), size, offset](fuse_req_t asked) {
      if (asked != nullptr) reply_entries({asked, *directory, size, offset}, vfs, entries);
    };
  });
}

}  // namespace

void add_directory_operations(fuse_lowlevel_ops& operations) {
  operations.opendir = on_opendir;
  operations.readdirplus = on_readdirplus;
  operations.releasedir = on_releasedir;
}

}  // namespace cistern::fs
