#include "fs/fuse/ops/operations.hpp"

namespace cistern::fs {
namespace {

// The lookup is counted only if the kernel gets to hear of it.
void reply_lookup(fuse_req_t request, const Result<fuse_entry_param>& reply) {
  InodeTable& inodes = adapter_of(request).vfs.inodes;
  if (!reply) return reply_error(request, reply.error());
  if (::fuse_reply_entry(request, &*reply) != 0 && reply->ino != 0) inodes.forget(FuseIno{reply->ino}, 1);
}

Answer entry_answer(Vfs& vfs, Entry entry) {
  return [&vfs, entry = std::move(entry)](fuse_req_t request) {
    if (request != nullptr) reply_lookup(request, to_entry_reply(vfs.attributes.remember(entry)));
  };
}

Async<Answer> answer_with_entry(Vfs& vfs, Async<Entry> work) {
  CO_LET(Entry entry, co_await std::move(work));
  co_return entry_answer(vfs, std::move(entry));
}

// What the kernel is told of a name, for which `found` is null if it is absent.
Result<fuse_entry_param> to_lookup_reply(Adapter& adapter, uint32_t thread, const Entry* found) {
  const Settings& settings = adapter.vfs.settings;
  if (settings.shared && adapter.last_lookups.lock()->note(thread, found)) return fail(ESTALE);
  if (found != nullptr) return to_entry_reply(adapter.vfs.attributes.remember(*found));
  if (settings.shared) return fail(ENOENT);
  // Briefly, since asking again is what has the directory checked.
  return fuse_entry_param{.entry_timeout = in_seconds(settings.recheck_interval / 10)};
}

// With no OPEN to follow, a check that is due must be made now.
bool stands_for_open(const Adapter& adapter, const fuse_entry_param& reply) {
  return !adapter.sees_opens && S_ISREG(reply.attr.st_mode) && reply.attr_timeout == 0;
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  Adapter& adapter = adapter_of(request);
  const InodePtr directory = inode_of(request, parent);
  const auto thread = static_cast<uint32_t>(::fuse_req_ctx(request)->pid);
  Result<fuse_entry_param> reply;
  const auto take = [&](const Entry* found) { reply = to_lookup_reply(adapter, thread, found); };
  if (adapter.vfs.tree.try_find(*directory, name, take)) {
    if (!reply || !stands_for_open(adapter, *reply)) return reply_lookup(request, reply);
    adapter.vfs.inodes.forget(FuseIno{reply->ino}, 1);
  }
  defer(request, [&adapter, directory, name = std::string(name), thread](Vfs& vfs) -> Async<Answer> {
    auto entry = co_await vfs.tree.find(directory, name);
    if (entry && is_file(*entry) && !adapter.sees_opens) {
      const InodePtr inode = vfs.inodes.remember(*entry);
      const bool is_due = !vfs.attributes.try_get(*inode);
      if (is_due) std::ignore = co_await vfs.attributes.get(inode);
      vfs.inodes.forget(inode->ino, 1);
      if (is_due) entry = co_await vfs.tree.find(directory, name);
    }
    if (!entry && entry.error().code != ENOENT) co_return Failure(entry.error());
    co_return [&adapter, thread, entry = std::move(entry)](fuse_req_t asked) {
      if (asked != nullptr) reply_lookup(asked, to_lookup_reply(adapter, thread, entry ? &*entry : nullptr));
    };
  });
}

void on_forget(fuse_req_t request, fuse_ino_t ino, uint64_t lookups) {
  adapter_of(request).vfs.inodes.forget(FuseIno{ino}, lookups);
  ::fuse_reply_none(request);
}

void on_readlink(fuse_req_t request, fuse_ino_t ino) {
  const InodePtr inode = inode_of(request, ino);
  const Vfs& vfs = adapter_of(request).vfs;
  auto locked = inode->state.lock();
  if (locked->is_unnamed()) return reply_error(request, {ESTALE});
  const std::string target = vfs.settings.links.in_mount(locked->entry.target());
  locked.unlock();
  vfs.links.note_read(*inode, target);
  ::fuse_reply_readlink(request, target.c_str());
}

void make(fuse_req_t request, fuse_ino_t parent, std::string name, NewObject object) {
  defer(request, [directory = inode_of(request, parent), name = std::move(name), object = std::move(object)](
                     Vfs& vfs) { return answer_with_entry(vfs, vfs.tree.make(directory, name, object)); });
}

void on_mknod(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, dev_t device) {
  NewObject object = new_object(request, mode);
  object.device = S_ISCHR(mode) || S_ISBLK(mode) ? device : 0;
  make(request, parent, name, std::move(object));
}

void on_symlink(fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
  NewObject object = new_object(request, S_IFLNK | 0777);
  object.target = target;
  make(request, parent, name, std::move(object));
}

void on_link(fuse_req_t request, fuse_ino_t ino, fuse_ino_t parent, const char* name) {
  defer(request,
        [inode = inode_of(request, ino), directory = inode_of(request, parent), name = std::string(name),
         is_repeated = Request::current->is_repeated](Vfs& vfs) -> Async<Answer> {
          Result<Entry> entry = fail(ENOENT);
          if (is_repeated) entry = co_await vfs.tree.find(directory, name);
          if (!entry || id_of(*entry) != inode->id) entry = co_await vfs.tree.link(inode, directory, name);
          if (!entry) co_return Failure(entry.error());
          co_return entry_answer(vfs, std::move(*entry));
        });
}

void remove(fuse_req_t request, fuse_ino_t parent, std::string name, bool is_directory) {
  if (is_done(request)) return reply_success(request);
  defer(request, [directory = inode_of(request, parent), name = std::move(name), is_directory,
                  call = call_of(request)](Vfs& vfs) {
    return answer_with_success(vfs.tree.remove(directory, name, is_directory, call));
  });
}

void on_rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
               const char* new_name, unsigned flags) {
  constexpr unsigned kNoReplace = 1;
  if ((flags & ~kNoReplace) != 0) return reply_error(request, {EINVAL});
  if (is_done(request)) return reply_success(request);
  defer(request,
        [from = inode_of(request, parent), name = std::string(name), to = inode_of(request, new_parent),
         new_name = std::string(new_name), flags, call = call_of(request)](Vfs& vfs) {
          return answer_with_success(vfs.tree.rename(from, name, to, new_name, flags == kNoReplace, call));
        });
}

}  // namespace

void reply_success(fuse_req_t request) {
  if (request != nullptr) ::fuse_reply_err(request, 0);
}

Async<Answer> answer_with_success(Async<> work, int harmless) {
  const auto done = co_await std::move(work);
  if (harmless == 0 || !failed_with(done, harmless)) CO_TRY(done);
  co_return reply_success;
}

fuse_entry_param to_entry_reply(const Status& status) {
  return {.ino = raw(status.ino),
          .attr = status.stat,
          .attr_timeout = in_seconds(status.keep_attributes),
          .entry_timeout = in_seconds(status.keep_name)};
}

NewObject new_object(fuse_req_t request, mode_t mode) {
  const fuse_ctx& caller = *::fuse_req_ctx(request);
  return {.mode = mode,
          .umask = caller.umask,
          .uid = caller.uid,
          .gid = caller.gid,
          .call = call_of(request),
          .is_made = is_done(request)};
}

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = on_lookup;
  operations.forget = on_forget;
  operations.readlink = on_readlink;
  operations.mkdir = [](fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
    make(request, parent, name, new_object(request, S_IFDIR | mode));
  };
  operations.mknod = on_mknod;
  operations.symlink = on_symlink;
  operations.link = on_link;
  operations.unlink = [](fuse_req_t request, fuse_ino_t parent, const char* name) {
    remove(request, parent, name, false);
  };
  operations.rmdir = [](fuse_req_t request, fuse_ino_t parent, const char* name) {
    remove(request, parent, name, true);
  };
  operations.rename = on_rename;
}

}  // namespace cistern::fs
