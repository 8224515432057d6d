#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "fs/layer.hpp"
#include "fs/ledger/ledger.hpp"

namespace cistern::fs {

// The kernel's name for an inode.
enum class FuseIno : uint64_t {};
constexpr FuseIno kRootIno{1};

// What the file system asks of the kernel. Thread-safe.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // For what the kernel and its programs will expect of the next daemon too.
  virtual Ledger& ledger() = 0;

  // Takes no lock. Returns false if the kernel has no such inode.
  virtual bool forget_attributes(FuseIno ino) = 0;
  // Whether that also holds against an answer that is on its way.
  [[nodiscard]] virtual bool forgets_answers_in_flight() const = 0;
  // Also writes back what was stored through mappings. Blocks.
  // A `length` of 0 reaches to the end.
  virtual void forget_pages(FuseIno ino, uint64_t offset = 0, uint64_t length = 0) = 0;
  // Returns once the files closed so far have been released, which `close` does not wait for. Blocks.
  virtual void catch_up() = 0;
  // Blocks while any call holds the directory.
  virtual void forget_name(FuseIno directory, const std::string& name) = 0;

  [[nodiscard]] virtual bool has_passthrough() const = 0;
  // Lets the kernel read a local file by itself. Returns an id for that.
  virtual std::optional<int> begin_passthrough(int fd) = 0;
  virtual void end_passthrough(int id) = 0;
  // Whether writes that bypass the page cache keep it right for others, and leave mapping possible.
  [[nodiscard]] virtual bool has_coherent_direct_io() const = 0;
};

}  // namespace cistern::fs
