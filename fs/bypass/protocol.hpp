#pragma once

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <array>
#include <atomic>
#include <cstdint>

namespace cistern::bypass {

// Between the daemon and the library that `cistern run --bypass` preloads.
//
// The library binds a datagram socket, and names it in an ioctl on a file of the mount. If that file may be
// read directly, the daemon sends two descriptors there before it answers: the cache's file, and `Counters`.
// The first has its offset at a random mark, and both sides only ever `pread` it. The daemon revokes it by
// moving the offset. So one `lseek` tells the library that it still holds, and that the program has not put
// another file under its number.

// For smaller files, setting a way round the daemon up costs more than it saves.
constexpr uint64_t kSmallestFile = uint64_t{2} << 20U;
// The `st_blksize` of the mount's files. Programs size their buffers by it.
constexpr uint32_t kPreferredTransfer = 128 << 10U;

struct Exchange {
  // From the library.
  uint64_t socket = 0;
  // From the daemon.
  int64_t mark = 0;
  uint64_t size = 0;
};

// What the daemon adds to the offset to revoke it.
constexpr int64_t kRevoked = 1;

// A change to anything here takes a new number.
constexpr uint32_t kAsk = _IOWR(0xC5, 1, Exchange);

// An abstract name, which reaches across mount and user namespaces.
inline sockaddr_un address_of(uint64_t socket) {
  sockaddr_un address{AF_UNIX, "\0cistern-bypass-"};
  for (size_t digit = 0; digit < 16; ++digit, socket >>= 4U)
    address.sun_path[16 + digit] = static_cast<char>('a' + socket % 16);
  return address;
}

// A datagram with room for the two descriptors.
struct Envelope {
  int64_t mark = 0;
  iovec data{&mark, sizeof mark};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};

  int* descriptors() { return reinterpret_cast<int*>(&control[CMSG_LEN(0)]); }
};

// Memory that all share. Processes count in different cache lines.
struct alignas(64) Counter {
  std::atomic<uint64_t> read_bytes;
  std::atomic<uint64_t> mapped_bytes;
  // In the first: the daemon has died, and its successor has revoked all its grants.
  std::atomic<bool> is_void;
};
using Counters = std::array<Counter, 64>;

}  // namespace cistern::bypass
