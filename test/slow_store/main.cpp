// slow_store DIRECTORY MOUNTPOINT KIND: shows a directory as a distant, shared file system would.
#include "fs/fuse/session/request.hpp"
#include "test/slow_store/calls.hpp"

#include <fmt/format.h>

#include <sys/fsuid.h>
#include <array>
#include <atomic>
#include <filesystem>
#include <thread>

namespace {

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
    const cistern::fs::Request call{{static_cast<const char*>(request.mem), static_cast<size_t>(size)}};
    ::setfsgid(call.header().gid);
    ::setfsuid(call.header().uid);
    call.process(session);
  }
}

}  // namespace

int main(int argc, char** argv) {
  fuse_operations calls{};
  const std::filesystem::path mount_point = std::filesystem::absolute(argc == 4 ? argv[2] : ".");
  if (argc != 4 || ::chdir(argv[1]) != 0 || !slow_store::add_calls(calls, argv[3])) {
    fmt::print(stderr, "usage: slow_store DIRECTORY MOUNTPOINT plain|lustre|beegfs|nfs\n");
    return 2;
  }
  ::umask(0);
  // Root's serves all users, each with their own rights.
  std::string for_all = "-oallow_other";
  std::array words{argv[0], for_all.data()};
  fuse_args arguments = FUSE_ARGS_INIT(::geteuid() == 0 ? 2 : 1, words.data());
  fuse* const store = fuse_new(&arguments, &calls, sizeof calls, nullptr);
  if (store == nullptr || ::fuse_mount(store, mount_point.c_str()) != 0) return 1;
  serve(::fuse_get_session(store));
}
