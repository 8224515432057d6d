// slow_store DIRECTORY MOUNTPOINT: shows a directory as a distant, shared file system would.
//
// It is steered by reading attributes of its root, which takes no lock that a paused call could hold:
// "user.NAME=VALUE" changes a setting of conditions.hpp, and any other name gives the counts.

#include "fs/fuse/libfuse.hpp"

#include <dirent.h>
#include <fmt/format.h>
#include <fuse.h>

#include <atomic>
#include <thread>

#include "test/slow_store/conditions.hpp"

namespace {

using Effect = slow_store::Conditions::Effect;

slow_store::Conditions conditions;
int root = -1;

const char* relative(const char* path) { return path[1] == '\0' ? "." : path + 1; }
int descriptor(const fuse_file_info* file) { return static_cast<int>(file->fh); }

template <class Call>
int perform(const char* name, Effect effect, Call call) {
  if (const int refusal = conditions.enter(name, effect); refusal != 0) return refusal;
  const auto result = static_cast<int>(call());
  const int error = errno;
  conditions.leave(effect);
  return result < 0 ? -error : result;
}

int open_file(const char* name, Effect effect, const char* path, mode_t mode, fuse_file_info* file) {
  return perform(name, effect, [&] {
    const int opened = ::openat(root, relative(path), file->flags, mode);
    file->fh = opened;
    return std::min(opened, 0);
  });
}

int list(const char* /*path*/, void* reply, fuse_fill_dir_t add, off_t /*offset*/, fuse_file_info* file,
         fuse_readdir_flags /*flags*/) {
  return perform("readdir", Effect::kNone, [&] {
    DIR* const listing = ::fdopendir(::openat(descriptor(file), ".", O_RDONLY | O_DIRECTORY));
    if (listing == nullptr) return -1;
    while (const dirent* item = ::readdir(listing)) {
      struct stat status{};
      status.st_ino = item->d_ino;
      status.st_mode = DTTOIF(item->d_type);
      add(reply, item->d_name, &status, 0, {});
    }
    return ::closedir(listing);
  });
}

int steer(const char* path, const char* name, char* value, size_t size) {
  const std::string_view command = name;
  if (std::string_view(path) != "/" || !command.starts_with("user.")) return -ENODATA;
  if (const size_t equals = command.find('='); equals != std::string_view::npos) {
    conditions.set(std::string(command.substr(5, equals - 5)), std::strtoll(name + equals + 1, nullptr, 10));
    return 0;
  }
  const std::string counts = conditions.counts();
  if (size != 0 && size < counts.size()) return -ERANGE;
  return static_cast<int>(size == 0 ? counts.size() : counts.copy(value, size));
}

void add_reading(fuse_operations& calls) {
  calls.getattr = [](const char* path, struct stat* status, fuse_file_info* file) {
    return perform("getattr", Effect::kNone, [&] {
      return file != nullptr ? ::fstat(descriptor(file), status)
                             : ::fstatat(root, relative(path), status, AT_SYMLINK_NOFOLLOW);
    });
  };
  calls.readlink = [](const char* path, char* target, size_t size) {
    std::fill_n(target, size, '\0');
    return std::min(0, perform("readlink", Effect::kNone,
                               [&] { return ::readlinkat(root, relative(path), target, size - 1); }));
  };
  calls.open = [](const char* path, fuse_file_info* file) {
    return open_file("open", (file->flags & O_TRUNC) != 0 ? Effect::kChange : Effect::kNone, path, 0, file);
  };
  calls.opendir = [](const char* path, fuse_file_info* file) {
    return open_file("opendir", Effect::kNone, path, 0, file);
  };
  calls.readdir = list;
  calls.read = [](const char*, char* data, size_t size, off_t offset, fuse_file_info* file) {
    const int count =
        perform("read", Effect::kNone, [&] { return ::pread(descriptor(file), data, size, offset); });
    conditions.transfer("read", std::max(count, 0));
    return count;
  };
  calls.release =
      calls.releasedir = [](const char*, fuse_file_info* file) { return ::close(descriptor(file)); };
  calls.statfs = [](const char*, struct statvfs* space) {
    return perform("statfs", Effect::kNone, [&] { return ::fstatvfs(root, space); });
  };
  calls.getxattr = steer;
}

void add_writing(fuse_operations& calls) {
  calls.create = [](const char* path, mode_t mode, fuse_file_info* file) {
    return open_file("create", Effect::kChange, path, mode, file);
  };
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
  calls.mkdir = [](const char* path, mode_t mode) {
    return perform("mkdir", Effect::kChange, [&] { return ::mkdirat(root, relative(path), mode); });
  };
  calls.symlink = [](const char* target, const char* path) {
    return perform("symlink", Effect::kChange, [&] { return ::symlinkat(target, root, relative(path)); });
  };
  calls.link = [](const char* from, const char* to) {
    return perform("link", Effect::kChange,
                   [&] { return ::linkat(root, relative(from), root, relative(to), 0); });
  };
  calls.unlink = [](const char* path) {
    return perform("unlink", Effect::kChange, [&] { return ::unlinkat(root, relative(path), 0); });
  };
  calls.rmdir = [](const char* path) {
    return perform("rmdir", Effect::kChange, [&] { return ::unlinkat(root, relative(path), AT_REMOVEDIR); });
  };
  calls.rename = [](const char* from, const char* to, unsigned flags) {
    if (flags != 0) return -EINVAL;  // as on Lustre, BeeGFS and NFS
    return perform("rename", Effect::kChange,
                   [&] { return ::renameat(root, relative(from), root, relative(to)); });
  };
  calls.chmod = [](const char* path, mode_t mode, fuse_file_info* file) {
    return perform("chmod", Effect::kNone, [&] {
      return file != nullptr ? ::fchmod(descriptor(file), mode) : ::fchmodat(root, relative(path), mode, 0);
    });
  };
  calls.chown = [](const char* path, uid_t user, gid_t group, fuse_file_info*) {
    return perform("chown", Effect::kNone,
                   [&] { return ::fchownat(root, relative(path), user, group, AT_SYMLINK_NOFOLLOW); });
  };
  calls.utimens = [](const char* path, const timespec* times, fuse_file_info* file) {
    return perform("utimens", Effect::kNone, [&] {
      return file != nullptr ? ::futimens(descriptor(file), times)
                             : ::utimensat(root, relative(path), times, AT_SYMLINK_NOFOLLOW);
    });
  };
}

// Keeps one thread free, however many calls are held. The process ends with the mount.
[[noreturn]] void serve(fuse_session* session) {
  static std::atomic<int> idle = 1;
  for (fuse_buf request{};; ++idle) {
    int size = -EINTR;
    while (size == -EINTR) size = ::fuse_session_receive_buf(session, &request);
    if (size <= 0) ::_exit(0);
    if (--idle == 0) {
      ++idle;
      std::thread(serve, session).detach();
    }
    cistern::libfuse::process(session, request);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 3) root = ::open(argv[1], O_RDONLY | O_DIRECTORY);
  if (root < 0) {
    fmt::print(stderr, "usage: slow_store DIRECTORY MOUNTPOINT\n");
    return 2;
  }
  fuse_operations calls{};
  calls.init = [](fuse_conn_info* connection, fuse_config* config) -> void* {
    cistern::libfuse::refuse(*connection, FUSE_CAP_SPLICE_READ);
    // Uncached contents, so that every byte is counted and paid for. Names are kept briefly, as clients do.
    config->direct_io = config->use_ino = config->hard_remove = config->nullpath_ok = 1;
    config->entry_timeout = config->attr_timeout = 1;
    config->negative_timeout = 0;
    ::umask(0);
    if (::fchdir(root) != 0) std::abort();
    return nullptr;
  };
  add_reading(calls);
  add_writing(calls);
  fuse_args arguments = FUSE_ARGS_INIT(1, argv);
  fuse* const store = fuse_new(&arguments, &calls, sizeof calls, nullptr);
  if (store == nullptr || ::fuse_mount(store, argv[2]) != 0) return 1;
  serve(::fuse_get_session(store));
}
