#pragma once

#include "fs/bypass/protocol.hpp"
#include "fs/layer.hpp"
#include "transport/base/descriptor_budget.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

// A program's right to read a file of the cache by itself. It is revoked when this ends.
class BypassGrant {
 public:
  // Blocks.
  static Result<std::unique_ptr<BypassGrant>> of(const UniqueFd& cached, uint64_t random);
  ~BypassGrant() { ::lseek(file_.get(), mark_ + bypass::kRevoked, SEEK_SET); }

  // Never blocks. See protocol.hpp.
  [[nodiscard]] Result<> send(uint64_t socket, const UniqueFd& counters) const;
  [[nodiscard]] int64_t mark() const { return mark_; }

 private:
  DescriptorSlot slot_ = take_descriptor_slot();
  UniqueFd file_;
  int64_t mark_ = 0;
};

}  // namespace cistern::fs
