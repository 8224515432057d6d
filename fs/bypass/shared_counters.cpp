#include "fs/bypass/shared_counters.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "fs/bypass/protocol.hpp"

namespace cistern::fs {

SharedCounters::SharedCounters()
    : memory_(::memfd_create("cistern-bypass", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  // Sealed, so that one program can't give the others a SIGBUS.
  if (::ftruncate(memory_.get(), sizeof(bypass::Counters)) != 0 ||
      ::fcntl(memory_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    memory_ = {};
}

void SharedCounters::revoke_grants(const UniqueFd& memory) {
  constexpr char kTrue = 1;
  std::ignore = memory.write_at({&kTrue, 1}, offsetof(bypass::Counter, is_void));
}

SharedCounters::Totals SharedCounters::totals() const {
  bypass::Counters counters{};
  Totals totals;
  if (!memory_ || !memory_.read_at({reinterpret_cast<char*>(&counters), sizeof counters}, 0)) return totals;
  for (const bypass::Counter& counter : counters) {
    totals.read_bytes += counter.read_bytes;
    totals.mapped_bytes += counter.mapped_bytes;
  }
  return totals;
}

}  // namespace cistern::fs
