#include "test/slow_store/calls.hpp"

#include <dirent.h>
#include <sys/xattr.h>

#include <array>

#include "test/slow_store/conditions.hpp"
#include "test/slow_store/imitation.hpp"

namespace slow_store {
namespace {

using Effect = Conditions::Effect;

Conditions conditions;
Imitation imitation;

const char* relative(const char* path) { return path[1] == '\0' ? "." : path + 1; }
int descriptor(const fuse_file_info* file) { return static_cast<int>(file->fh); }
pid_t caller() { return ::fuse_get_context()->pid; }

// As a system call would.
int fail_with(int negative_error) {
  errno = -negative_error;
  return negative_error == 0 ? 0 : -1;
}

template <class Call>
int perform(const char* name, Effect effect, Call call) {
  if (const int refusal = conditions.enter(name, effect); refusal != 0) return refusal;
  const auto result = static_cast<int>(call());
  const int error = errno;
  conditions.leave(effect);
  return result < 0 ? -error : result;
}

template <class Call>
int change_name(const char* name, const char* path, Call call) {
  constexpr size_t kShortName = 143;
  const std::string_view whole = path;
  const int refusal = whole.starts_with("/closed/")                      ? conditions.failure("closed")
                      : whole.size() - whole.rfind('/') - 1 > kShortName ? conditions.failure("long")
                                                                         : 0;
  if (refusal != 0) return refusal;
  const int result = perform(name, Effect::kChange, call);
  imitation.refresh(caller(), directory_of(relative(path)));
  return result;
}

int open_file(const char* path, mode_t mode, fuse_file_info* file) {
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 15)
  file->parallel_direct_writes = conditions.is_on("parallel_writes") ? 1 : 0;
#endif
  const int opened = ::open(relative(path), file->flags, mode);
  if (opened < 0) return -1;
  file->fh = opened;
  if ((file->flags & O_DIRECTORY) == 0) imitation.count_open(opened, 1);
  return 0;
}

int list(const char* /*path*/, void* reply, fuse_fill_dir_t add, off_t /*offset*/, fuse_file_info* file,
         fuse_readdir_flags /*flags*/) {
  return perform("readdir", Effect::kNone, [&] {
    DIR* const listing = ::fdopendir(::openat(descriptor(file), ".", O_RDONLY | O_DIRECTORY));
    if (listing == nullptr) return -1;
    while (const dirent* item = ::readdir(listing)) {
      struct stat status{};
      status.st_ino = item->d_ino;
      status.st_mode = imitation.lists_types() ? DTTOIF(item->d_type) : 0;
      add(reply, item->d_name, &status, 0, {});
    }
    return ::closedir(listing);
  });
}

int get_xattr(const char* path, const char* name, char* value, size_t size) {
  const std::string_view command = name;
  const bool steers = std::string_view(path) == "/" && command.starts_with("user.");
  if (const size_t equals = command.find('='); steers && equals != std::string_view::npos) {
    conditions.set(std::string(command.substr(5, equals - 5)), std::strtoll(name + equals + 1, nullptr, 10));
    return 0;
  }
  if (steers && command == "user.counts") {
    const std::string counts = conditions.counts();
    if (size != 0 && size < counts.size()) return -ERANGE;
    return static_cast<int>(size == 0 ? counts.size() : counts.copy(value, size));
  }
  if (command.starts_with("security.")) return -ENODATA;
  if (!imitation.keeps_xattrs()) return -EOPNOTSUPP;
  return perform("getxattr", Effect::kNone, [&] { return ::lgetxattr(relative(path), name, value, size); });
}

void add_reading(fuse_operations& calls) {
  calls.getattr = [](const char* path, struct stat* status, fuse_file_info* file) {
    const int result = perform("getattr", Effect::kNone, [&] {
      return file != nullptr ? ::fstat(descriptor(file), status)
                             : fail_with(imitation.stat(caller(), relative(path), *status));
    });
    for (timespec* const time : {&status->st_atim, &status->st_mtim, &status->st_ctim})
      imitation.round(*time);
    return result;
  };
  calls.access = [](const char* path, int rights) {
    return perform("access", Effect::kNone, [&] { return ::access(relative(path), rights); });
  };
  calls.readlink = [](const char* path, char* target, size_t size) {
    std::fill_n(target, size, '\0');
    return std::min(
        0, perform("readlink", Effect::kNone, [&] { return ::readlink(relative(path), target, size - 1); }));
  };
  calls.open = [](const char* path, fuse_file_info* file) {
    if (const int refusal = imitation.before_open(caller(), relative(path))) return refusal;
    return perform("open", (file->flags & O_TRUNC) != 0 ? Effect::kChange : Effect::kNone,
                   [&] { return open_file(path, 0, file); });
  };
  calls.opendir = [](const char* path, fuse_file_info* file) {
    imitation.refresh(caller(), relative(path));
    file->flags |= O_DIRECTORY;
    return perform("opendir", Effect::kNone, [&] { return open_file(path, 0, file); });
  };
  calls.readdir = list;
  calls.read = [](const char*, char* data, size_t size, off_t offset, fuse_file_info* file) {
    const int count =
        perform("read", Effect::kNone, [&] { return ::pread(descriptor(file), data, size, offset); });
    conditions.transfer("read", std::max(count, 0));
    return count;
  };
  calls.lseek = [](const char*, off_t offset, int whence, fuse_file_info* file) {
    const off_t found = ::lseek(descriptor(file), offset, whence);
    return found < 0 ? -errno : found;
  };
  calls.release = [](const char*, fuse_file_info* file) {
    imitation.count_open(descriptor(file), -1);
    return ::close(descriptor(file));
  };
  calls.releasedir = [](const char*, fuse_file_info* file) { return ::close(descriptor(file)); };
  calls.statfs = [](const char*, struct statvfs* space) {
    return perform("statfs", Effect::kNone, [&] { return ::statvfs(".", space); });
  };
}

void add_writing(fuse_operations& calls) {
  calls.write = [](const char*, const char* data, size_t size, off_t offset, fuse_file_info* file) {
    conditions.transfer("write", size);
    return perform("write", Effect::kChange, [&] { return ::pwrite(descriptor(file), data, size, offset); });
  };
  // The disk underneath may be the cache's too, so a real sync would measure that.
  calls.fsync = calls.fsyncdir = [](const char*, int, fuse_file_info*) {
    return perform("fsync", Effect::kNone, [] { return 0; });
  };
  calls.truncate = [](const char* path, off_t size, fuse_file_info* file) {
    return perform("truncate", Effect::kChange, [&] {
      return file != nullptr ? ::ftruncate(descriptor(file), size) : ::truncate(relative(path), size);
    });
  };
  calls.flush = [](const char*, fuse_file_info*) { return conditions.failure("close"); };
  calls.fallocate = [](const char*, int mode, off_t offset, off_t length, fuse_file_info* file) {
    return perform("fallocate", Effect::kChange,
                   [&] { return ::fallocate(descriptor(file), mode, offset, length); });
  };
}

void add_naming(fuse_operations& calls) {
  calls.create = [](const char* path, mode_t mode, fuse_file_info* file) {
    return change_name("create", path, [&] { return open_file(path, mode, file); });
  };
  calls.mkdir = [](const char* path, mode_t mode) {
    return change_name("mkdir", path, [&] { return ::mkdir(relative(path), mode); });
  };
  calls.mknod = [](const char* path, mode_t mode, dev_t device) {
    return change_name("mknod", path, [&] { return ::mknod(relative(path), mode, device); });
  };
  calls.symlink = [](const char* target, const char* path) {
    return change_name("symlink", path, [&] { return ::symlink(target, relative(path)); });
  };
  calls.link = [](const char* from, const char* to) {
    if (const int refusal = imitation.before_link(relative(from), relative(to))) return refusal;
    const int error = change_name("link", to, [&] { return ::link(relative(from), relative(to)); });
    return error != 0 ? error : imitation.after_success(EEXIST);
  };
  calls.unlink = [](const char* path) {
    return change_name("unlink", path, [&] { return ::unlink(relative(path)); });
  };
  calls.rmdir = [](const char* path) {
    return change_name("rmdir", path, [&] { return ::rmdir(relative(path)); });
  };
  calls.rename = [](const char* from, const char* to, unsigned flags) {
    if (flags != 0) return -EINVAL;  // as on Lustre, BeeGFS and NFS
    if (const int refusal = imitation.before_rename(relative(from), relative(to))) return refusal;
    const int error = change_name("rename", to, [&] { return ::rename(relative(from), relative(to)); });
    return error != 0 ? error : imitation.after_success(ENOENT);
  };
}

void add_attributes(fuse_operations& calls) {
  calls.chmod = [](const char* path, mode_t mode, fuse_file_info* file) {
    return perform("chmod", Effect::kNone, [&] {
      return file != nullptr ? ::fchmod(descriptor(file), mode) : ::chmod(relative(path), mode);
    });
  };
  calls.chown = [](const char* path, uid_t user, gid_t group, fuse_file_info*) {
    return perform("chown", Effect::kNone, [&] { return ::lchown(relative(path), user, group); });
  };
  calls.utimens = [](const char* path, const timespec* given, fuse_file_info* file) {
    std::array times{given[0], given[1]};
    for (timespec& time : times) imitation.round(time);
    return perform("utimens", Effect::kNone, [&] {
      return file != nullptr ? ::futimens(descriptor(file), times.data())
                             : ::utimensat(AT_FDCWD, relative(path), times.data(), AT_SYMLINK_NOFOLLOW);
    });
  };
  calls.getxattr = get_xattr;
  if (!imitation.keeps_xattrs()) return;
  calls.listxattr = [](const char* path, char* names, size_t size) {
    return perform("listxattr", Effect::kNone, [&] { return ::llistxattr(relative(path), names, size); });
  };
  calls.setxattr = [](const char* path, const char* name, const char* value, size_t size, int flags) {
    return perform("setxattr", Effect::kNone,
                   [&] { return ::lsetxattr(relative(path), name, value, size, flags); });
  };
  calls.removexattr = [](const char* path, const char* name) {
    return perform("removexattr", Effect::kNone, [&] { return ::lremovexattr(relative(path), name); });
  };
}

}  // namespace

bool add_calls(fuse_operations& calls, const char* kind) {
  if (!imitation.choose(kind)) return false;
  calls.init = [](fuse_conn_info* connection, fuse_config* config) -> void* {
    cistern::fs::libfuse::refuse(*connection, FUSE_CAP_SPLICE_READ);
    // Uncached contents, so that every byte is counted and paid for. Names are kept briefly, as clients do.
    config->direct_io = config->use_ino = config->hard_remove = config->nullpath_ok = 1;
    config->entry_timeout = config->attr_timeout = imitation.caches_by_process() ? 0 : 1;
    config->negative_timeout = 0;
    return nullptr;
  };
  add_reading(calls);
  add_writing(calls);
  add_naming(calls);
  add_attributes(calls);
  return true;
}

}  // namespace slow_store
