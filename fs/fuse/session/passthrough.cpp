#include "fs/fuse/session/passthrough.hpp"

#include <sys/ioctl.h>

#include <array>

#include "fs/fuse/session/libfuse.hpp"
#include "fs/fuse/session/privilege.hpp"

namespace cistern::fs::passthrough {
namespace {

struct BackingMap {
  int32_t fd;
  uint32_t flags;
  uint64_t padding;
};
constexpr unsigned long kBackingOpen = _IOW(229, 1, BackingMap);
constexpr unsigned long kBackingClose = _IOW(229, 2, uint32_t);

}  // namespace

std::optional<int> begin(int device, int file) {
  BackingMap map{file, 0, 0};
  const MountPrivilege privilege;
  const int id = ::ioctl(device, kBackingOpen, &map);
  return id > 0 ? std::optional(id) : std::nullopt;
}

void end(int device, int id) {
  const MountPrivilege privilege;
  ::ioctl(device, kBackingClose, &id);
}

std::string lack() {
  return libfuse::kPassthrough == 0 ? "this build's libfuse is older than 3.17"
                                    : "this kernel lacks it (Linux 6.9 has it)";
}

std::string refusal(int device, int probe) {
  const auto id = begin(device, probe);
  if (id) end(device, *id);
  return id               ? ""
         : errno == EPERM ? "it needs CAP_SYS_ADMIN"
         : errno == ELOOP ? "the cache is on a stacked file system, such as overlayfs"
                          : "the kernel refused it: " + describe_errno(errno);
}

std::string try_out(int device, int probe) {
  bool offered = false;
  fuse_lowlevel_ops operations{};
  operations.init = [](void* answer, fuse_conn_info* connection) {
    *static_cast<bool*>(answer) =
        libfuse::kPassthrough != 0 && libfuse::want(*connection, libfuse::kPassthrough);
  };
  std::string program = "cisternd";
  std::array<char*, 1> words{program.data()};
  fuse_args arguments = FUSE_ARGS_INIT(words.size(), words.data());
  fuse_session* const session = ::fuse_session_new(&arguments, &operations, sizeof operations, &offered);
  ::fuse_opt_free_args(&arguments);
  if (session == nullptr) return lack();
  if (libfuse::take_device(session, ::dup(device))) libfuse::greet(session);
  std::string cause = offered ? refusal(device, probe) : lack();
  ::fuse_session_destroy(session);
  return cause;
}

}  // namespace cistern::fs::passthrough
