#include "tools/bypass/descriptor.hpp"

namespace cistern::bypass {
namespace {

constexpr uint64_t kBeforeAsking = uint64_t{1} << 20U;
// By then the whole file may have been cached.
constexpr uint64_t kBetweenAsks = uint64_t{64} << 20U;

constinit std::array<Descriptor, 65'536> descriptors;

}  // namespace

Descriptor* Descriptor::at(int fd) {
  return fd >= 0 && static_cast<size_t>(fd) < descriptors.size() ? &descriptors[fd] : nullptr;
}

bool Descriptor::enter() {
  for (uint32_t state = state_; (state & (kOpen | kEnding)) == kOpen;) {
    if (state_.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

void Descriptor::leave() {
  if (--state_ != (kOpen | kEnding)) return;
  cached_.close();
  state_ = 0;
}

// The number now stands for another file, or for none. Only between `enter` and `leave`.
void Descriptor::forget() {
  state_ |= kEnding;
  has_asked_ = false;
}

bool Descriptor::is_worth_asking(size_t length) const {
  const uint64_t so_far = through_mount_.load(std::memory_order_relaxed);
  return has_asked_.load(std::memory_order_relaxed) ? so_far >= kBetweenAsks || length >= kBetweenAsks
                                                    : so_far + length >= kBeforeAsking;
}

bool Descriptor::ask(int fd) {
  if (uint32_t unused = 0; !state_.compare_exchange_strong(unused, kChanging)) return false;
  has_asked_ = true;
  through_mount_ = 0;
  const auto granted = CachedFile::ask_for(fd);
  if (granted) cached_ = *granted;
  state_ = granted ? kOpen : 0;
  return granted.has_value();
}

void Descriptor::note_closing() {
  // Programs close whole ranges of numbers, whose pages should stay untouched.
  if (has_asked_) has_asked_ = false;
  if (through_mount_ != 0) through_mount_ = 0;
  if (!enter()) return;
  if (cached_.is_of_this_process()) forget();
  leave();
}

}  // namespace cistern::bypass
