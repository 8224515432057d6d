#include "fs/bypass/grant.hpp"

#include <fcntl.h>
#include <sys/file.h>

namespace cistern::fs {

Result<std::unique_ptr<BypassGrant>> BypassGrant::of(const UniqueFd& cached, uint64_t random) {
  // An offset that every file system allows, and that no other file is likely to be at.
  constexpr uint64_t kLeastMark = uint64_t{1} << 39U;
  auto grant = std::make_unique<BypassGrant>();
  if (!grant->slot_) return fail(EMFILE);
  grant->mark_ = static_cast<int64_t>(kLeastMark + random % kLeastMark);
  grant->file_ =
      UniqueFd(::open(fmt::format("/proc/self/fd/{}", cached.get()).c_str(), O_RDONLY | O_CLOEXEC));
  // The lock lasts as long as any descriptor or mapping does, so that no later daemon punches a hole in it.
  if (!grant->file_ || ::flock(grant->file_.get(), LOCK_SH | LOCK_NB) != 0 ||
      ::lseek(grant->file_.get(), grant->mark_, SEEK_SET) < 0)
    return fail(errno);
  return grant;
}

Result<> BypassGrant::send(uint64_t socket, const UniqueFd& counters) const {
  sockaddr_un address = bypass::address_of(socket);
  bypass::Envelope envelope{mark_};
  envelope.message.msg_name = &address;
  envelope.message.msg_namelen = sizeof address;
  *CMSG_FIRSTHDR(&envelope.message) = {CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  envelope.descriptors()[0] = file_.get();
  envelope.descriptors()[1] = counters.get();
  const UniqueFd sender(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!sender || ::sendmsg(sender.get(), &envelope.message, MSG_DONTWAIT) < 0) return fail(errno);
  return {};
}

}  // namespace cistern::fs
