#include "fs/fuse/session/descriptor_passing.hpp"

#include <array>
#include <cstring>

namespace cistern::fs {
namespace {

// A message of one byte, with room for one descriptor.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

Result<std::pair<UniqueFd, UniqueFd>> socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("can't make a socket");
  return std::pair(UniqueFd(ends[0]), UniqueFd(ends[1]));
}

Result<> send_descriptor(const UniqueFd& socket, int sent, uint8_t word) {
  Envelope envelope;
  std::memcpy(envelope.message.msg_iov->iov_base, &word, 1);
  const cmsghdr header{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};

  std::memcpy(envelope.control.data(), &header, sizeof header);
  std::memcpy(&envelope.control[CMSG_LEN(0)], &sent, sizeof sent);
  if (::sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL) <= 0)
    return fail_errno("can't hand over a descriptor");
  return {};
}

Result<UniqueFd> receive_descriptor(const UniqueFd& socket) {
  Envelope envelope;
  if (::recvmsg(socket.get(), &envelope.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) <= 0 ||
      envelope.message.msg_controllen < CMSG_LEN(sizeof(int))) {
    return fail(EIO, "no descriptor was handed over");
  }
  int received = -1;
  std::memcpy(&received, &envelope.control[CMSG_LEN(0)], sizeof received);
  return UniqueFd(received);
}

}  // namespace cistern::fs
