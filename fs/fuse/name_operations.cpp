#include "fs/fuse/operations.hpp"

namespace cistern {
namespace {

using Answer = Deferred::Answer;

// What the kernel keeps is recalled when it changes, so this need not be short.
constexpr double kKeepSeconds = 24 * 3600;
// Offsets 1 and 2 follow "." and "..".
constexpr off_t kDotEntries = 2;

double keep_for(bool keep) { return keep ? kKeepSeconds : 0; }

// The lookup is counted only if the kernel gets to hear of it.
Answer entry_answer(Vfs& vfs, Entry entry) {
  return [&vfs, entry = std::move(entry)](fuse_req_t request) {
    if (request == nullptr) return;
    const fuse_entry_param reply = to_entry_reply(vfs.tree.remember(entry));
    if (::fuse_reply_entry(request, &reply) != 0) vfs.inodes.forget(NodeId{reply.ino}, 1);
  };
}

void reply_attributes(fuse_req_t request, const Attributes& attributes) {
  if (request != nullptr)
    ::fuse_reply_attr(request, &attributes.status, keep_for(attributes.keep_attributes));
}

Async<Answer> answer_with_attributes(Async<Attributes> work) {
  CO_LET(const Attributes attributes, co_await std::move(work));
  co_return [attributes](fuse_req_t request) { reply_attributes(request, attributes); };
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  defer(request,
        [directory = inode_of(request, parent), name = std::string(name)](Vfs& vfs) -> Async<Answer> {
          auto entry = co_await vfs.tree.find(directory, name);
          if (entry) co_return entry_answer(vfs, std::move(*entry));
          if (entry.error().code != ENOENT || vfs.tree.shared()) co_return Failure(entry.error());
          co_return [](fuse_req_t asked) {
            const fuse_entry_param absent{.entry_timeout = kKeepSeconds};
            if (asked != nullptr) ::fuse_reply_entry(asked, &absent);
          };
        });
}

void on_forget(fuse_req_t request, fuse_ino_t node, uint64_t lookups) {
  adapter_of(request).vfs.inodes.forget(NodeId{node}, lookups);
  ::fuse_reply_none(request);
}

void on_getattr(fuse_req_t request, fuse_ino_t node, fuse_file_info* /*file*/) {
  const InodePtr inode = inode_of(request, node);
  if (const auto known = adapter_of(request).vfs.tree.attributes_here(*inode)) {
    return *known ? reply_attributes(request, **known) : reply_error(request, known->error());
  }
  defer(request, [inode](Vfs& vfs) { return answer_with_attributes(vfs.tree.attributes(inode)); });
}

void on_setattr(fuse_req_t request, fuse_ino_t node, struct stat* status, int valid, fuse_file_info* file) {
  const auto has = [valid](int bit) { return (valid & bit) != 0; };
  const auto time = [&](int now_bit, const timespec& given) {
    return has(now_bit) ? file_time_now() : to_file_time(given.tv_sec, given.tv_nsec);
  };
  AttributeChange change;
  if (has(FUSE_SET_ATTR_MODE)) change.fields.set_mode(status->st_mode);
  if (has(FUSE_SET_ATTR_UID)) change.fields.set_uid(status->st_uid);
  if (has(FUSE_SET_ATTR_GID)) change.fields.set_gid(status->st_gid);
  if (has(FUSE_SET_ATTR_SIZE)) change.size = status->st_size;
  if (has(FUSE_SET_ATTR_ATIME)) change.fields.set_atime(time(FUSE_SET_ATTR_ATIME_NOW, status->st_atim));
  // A truncate brings its own time.
  if (has(FUSE_SET_ATTR_MTIME) && !change.size)
    change.fields.set_mtime(time(FUSE_SET_ATTR_MTIME_NOW, status->st_mtim));
  change.to_now = has(FUSE_SET_ATTR_ATIME_NOW) && has(FUSE_SET_ATTR_MTIME_NOW);
  if (file != nullptr && change.size) change.handle = adapter_of(request).vfs.files.at(HandleId{file->fh});
  defer(request, [inode = inode_of(request, node), change](Vfs& vfs) {
    return answer_with_attributes(vfs.tree.set_attributes(inode, change));
  });
}

void on_access(fuse_req_t request, fuse_ino_t node, int wanted) {
  defer(request, [inode = inode_of(request, node), wanted](Vfs& vfs) {
    return answer_with_success(vfs.tree.access(inode, wanted));
  });
}

void on_readlink(fuse_req_t request, fuse_ino_t node) {
  const InodePtr inode = inode_of(request, node);
  const std::scoped_lock lock(inode->mutex);
  if (inode->name_outdated) return reply_error(request, {ESTALE});
  ::fuse_reply_readlink(request, inode->entry.target().c_str());
}

void make(fuse_req_t request, fuse_ino_t parent, std::string name, mode_t mode, std::string target = {}) {
  defer(request,
        [directory = inode_of(request, parent), name = std::move(name), mode,
         target = std::move(target)](Vfs& vfs) -> Async<Answer> {
          CO_LET(Entry entry, co_await vfs.tree.make(directory, name, mode, target));
          co_return entry_answer(vfs, std::move(entry));
        });
}

void remove(fuse_req_t request, fuse_ino_t parent, std::string name, bool is_directory) {
  defer(request, [directory = inode_of(request, parent), name = std::move(name), is_directory](Vfs& vfs) {
    return answer_with_success(vfs.tree.remove(directory, name, is_directory));
  });
}

void on_rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
               const char* new_name, unsigned flags) {
  constexpr unsigned kNoReplace = 1;
  if ((flags & ~kNoReplace) != 0) return reply_error(request, {EINVAL});
  defer(request, [from = inode_of(request, parent), name = std::string(name),
                  to = inode_of(request, new_parent), new_name = std::string(new_name), flags](Vfs& vfs) {
    return answer_with_success(vfs.tree.rename(from, name, to, new_name, flags == kNoReplace));
  });
}

void on_opendir(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  file->fh = ++adapter_of(request).last_cursor;
  ::fuse_reply_open(request, file);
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
    const Attributes attributes = vfs.tree.remember(entry);
    counted.push_back(attributes.node);
    add(entry.name().c_str(), to_entry_reply(attributes));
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

void on_statfs(fuse_req_t request, fuse_ino_t /*node*/) {
  defer(request, [](Vfs& vfs) -> Async<Answer> {
    CO_LET(const struct statvfs space, co_await vfs.locator.space());
    co_return [space](fuse_req_t asked) {
      if (asked != nullptr) ::fuse_reply_statfs(asked, &space);
    };
  });
}

}  // namespace

void reply_success(fuse_req_t request) {
  if (request != nullptr) ::fuse_reply_err(request, 0);
}

Async<Answer> answer_with_success(Async<> work) {
  CO_TRY(co_await std::move(work));
  co_return reply_success;
}

fuse_entry_param to_entry_reply(const Attributes& attributes) {
  return {.ino = raw(attributes.node),
          .attr = attributes.status,
          .attr_timeout = keep_for(attributes.keep_attributes),
          .entry_timeout = keep_for(attributes.keep_name)};
}

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = on_lookup;
  operations.forget = on_forget;
  operations.getattr = on_getattr;
  operations.setattr = on_setattr;
  operations.access = on_access;
  operations.readlink = on_readlink;
  operations.mkdir = [](fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
    make(request, parent, name, S_IFDIR | mode);
  };
  operations.symlink = [](fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
    make(request, parent, name, S_IFLNK | 0777, target);
  };
  operations.unlink = [](fuse_req_t request, fuse_ino_t parent, const char* name) {
    remove(request, parent, name, false);
  };
  operations.rmdir = [](fuse_req_t request, fuse_ino_t parent, const char* name) {
    remove(request, parent, name, true);
  };
  operations.rename = on_rename;
  // EPERM is how a file system says that it has no hard links or special files.
  operations.link = [](fuse_req_t request, fuse_ino_t, fuse_ino_t, const char*) {
    reply_error(request, {EPERM});
  };
  operations.mknod = [](fuse_req_t request, fuse_ino_t, const char*, mode_t, dev_t) {
    reply_error(request, {EPERM});
  };
  operations.opendir = on_opendir;
  operations.readdirplus = on_readdirplus;
  operations.releasedir = on_releasedir;
  operations.statfs = on_statfs;
}

}  // namespace cistern
