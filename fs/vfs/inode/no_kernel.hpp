#pragma once

#include "fs/vfs/inode/kernel.hpp"

namespace cistern::fs {

// For a node without a mount.
class NoKernel final : public Kernel {
 public:
  Ledger& ledger() override { return ledger_; }
  bool forget_attributes(FuseIno /*ino*/) override { return true; }
  [[nodiscard]] bool forgets_answers_in_flight() const override { return false; }
  void forget_pages(FuseIno /*ino*/, uint64_t /*offset*/, uint64_t /*length*/) override {}
  void catch_up() override {}
  void forget_name(FuseIno /*directory*/, const std::string& /*name*/) override {}
  [[nodiscard]] bool has_passthrough() const override { return false; }
  std::optional<int> begin_passthrough(int /*fd*/) override { return std::nullopt; }
  void end_passthrough(int /*id*/) override {}
  [[nodiscard]] bool has_coherent_direct_io() const override { return false; }

 private:
  Ledger ledger_;
};

}  // namespace cistern::fs
