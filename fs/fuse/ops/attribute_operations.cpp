#include "fs/fuse/ops/operations.hpp"

namespace cistern::fs {
namespace {

void reply_status(fuse_req_t request, const Status& status) {
  if (request != nullptr) ::fuse_reply_attr(request, &status.stat, in_seconds(status.keep_attributes));
}

Async<Answer> answer_with_status(Async<Status> work) {
  CO_LET(const Status status, co_await std::move(work));
  co_return [status](fuse_req_t request) { reply_status(request, status); };
}

// With no room, the caller asks how much it needs.
Async<Answer> answer_with_value(Async<std::string> work, size_t room) {
  CO_LET(std::string value, co_await std::move(work));
  if (room > 0 && value.size() > room) co_return fail(ERANGE);
  co_return [value = std::move(value), room](fuse_req_t request) {
    if (request != nullptr && room == 0) ::fuse_reply_xattr(request, value.size());
    if (request != nullptr && room > 0) ::fuse_reply_buf(request, value.data(), value.size());
  };
}

void on_getattr(fuse_req_t request, fuse_ino_t ino, fuse_file_info* /*file*/) {
  const InodePtr inode = inode_of(request, ino);
  // Only with a handle does `tail -f` see a file grow that has changed outside the job.
  if (const bool is_left = !adapter_of(request).sees_opens && inode->state.lock()->superseded; is_left)
    std::ignore = adapter_of(request).vfs.implicit_handles.for_following(inode, ::fuse_req_ctx(request)->pid);
  if (const auto known = adapter_of(request).vfs.attributes.try_get(*inode)) {
    return *known ? reply_status(request, **known) : reply_error(request, known->error());
  }
  defer(request, [inode](Vfs& vfs) { return answer_with_status(vfs.attributes.get(inode)); });
}

void on_setattr(fuse_req_t request, fuse_ino_t ino, struct stat* status, int valid, fuse_file_info* file) {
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
  if (file != nullptr && change.size) change.handle = handle_of(request, file);
  defer(request, [inode = inode_of(request, ino), change](Vfs& vfs) {
    return answer_with_status(vfs.attributes.set(inode, change));
  });
}

void on_access(fuse_req_t request, fuse_ino_t ino, int wanted) {
  defer(request, [inode = inode_of(request, ino), wanted](Vfs& vfs) {
    return answer_with_success(vfs.attributes.access(inode, wanted));
  });
}

void on_getxattr(fuse_req_t request, fuse_ino_t ino, const char* name, size_t room) {
  // The kernel asks for security.capability before each write.
  if (const auto known = adapter_of(request).vfs.xattrs.check_name(name); !known)
    return reply_error(request, known.error());
  defer(request, [inode = inode_of(request, ino), name = std::string(name), room](Vfs& vfs) {
    return answer_with_value(vfs.xattrs.get(inode, name), room);
  });
}

void on_listxattr(fuse_req_t request, fuse_ino_t ino, size_t room) {
  defer(request, [inode = inode_of(request, ino), room](Vfs& vfs) {
    return answer_with_value(vfs.xattrs.list(inode), room);
  });
}

void change_xattr(fuse_req_t request, fuse_ino_t ino, std::string name, std::optional<std::string> value,
                  int flags) {
  const int done = if_repeated(value ? EEXIST : ENODATA);
  defer(request,
        [inode = inode_of(request, ino), name = std::move(name), value = std::move(value), flags,
         done](Vfs& vfs) { return answer_with_success(vfs.xattrs.set(inode, name, value, flags), done); });
}

void on_statfs(fuse_req_t request, fuse_ino_t /*ino*/) {
  defer(request, [](Vfs& vfs) -> Async<Answer> {
    CO_LET(const struct statvfs space, co_await vfs.locator.space());
    co_return [space](fuse_req_t asked) {
      if (asked != nullptr) ::fuse_reply_statfs(asked, &space);
    };
  });
}

}  // namespace

void add_attribute_operations(fuse_lowlevel_ops& operations) {
  operations.getattr = on_getattr;
  operations.setattr = on_setattr;
  operations.access = on_access;
  operations.getxattr = on_getxattr;
  operations.listxattr = on_listxattr;
  operations.setxattr = [](fuse_req_t request, fuse_ino_t ino, const char* name, const char* value,
                           size_t size,
                           int flags) { change_xattr(request, ino, name, std::string(value, size), flags); };
  operations.removexattr = [](fuse_req_t request, fuse_ino_t ino, const char* name) {
    change_xattr(request, ino, name, std::nullopt, 0);
  };
  operations.statfs = on_statfs;
}

}  // namespace cistern::fs
