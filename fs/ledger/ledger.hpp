#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "fs/layer.hpp"
#include "fs/ledger/notes.pb.h"
#include "transport/base/error.hpp"
#include "transport/base/synchronized.hpp"

namespace cistern::fs {

// Notes of what the kernel and the programs rely on, in memory that outlives the daemon. A daemon may die at
// any instruction, and its successor then finds each note whole or not at all. Thread-safe.
class Ledger {
 public:
  // 0 for none.
  using Index = uint32_t;

  // Erased when it ends, or once another has been assigned to it.
  class Note {
   public:
    Note() = default;
    Note(Ledger& ledger, Index index) : ledger_(&ledger), index_(index) {}
    Note(Note&& other) noexcept : ledger_(other.ledger_), index_(other.release()) {}
    Note& operator=(Note&& other) noexcept;
    ~Note() {
      if (index_ != 0) ledger_->erase(index_);
    }

    [[nodiscard]] Index release() { return std::exchange(index_, 0); }

   private:
    Ledger* ledger_ = nullptr;
    Index index_ = 0;
  };

  static constexpr size_t kBuffers = 512;
  // The largest request, with its headers.
  static constexpr size_t kBufferSize = 516 << 10U;

  // Child processes share it. It takes memory only where it is used.
  static Result<std::span<char>> map();

  // One that keeps nothing.
  Ledger() = default;
  // With the notes that the last daemon has left there.
  explicit Ledger(std::span<char> memory);

  [[nodiscard]] bool is_kept() const { return header_ != nullptr; }
  // How many daemons have had it before.
  [[nodiscard]] uint64_t predecessors() const;
  // False once a note has found no room.
  [[nodiscard]] bool is_complete() const;

  template <class Message>
  [[nodiscard]] Note add(const Message& message) {
    return is_kept() ? Note(*this, store(Message::KIND, message)) : Note();
  }
  void erase(Index index);
  // For the note's owner. Empty if there is none.
  template <class Message>
  [[nodiscard]] Message read(Index index) const {
    Message message;
    const bool is_whole = message.ParseFromString(load(index));
    INVARIANT(is_whole);
    return message;
  }

  // Hands out the predecessors' notes of that kind, oldest first.
  template <class Message>
  void take(const std::function<void(Message, Note)>& visit) {
    for (const Index index : take_inherited(Message::KIND)) visit(read<Message>(index), Note(*this, index));
  }

  // Where one thread reads the kernel's requests, so that none is ever only in the daemon's own memory.
  std::span<char> claim_buffer(size_t number);
  // Those that any daemon has claimed.
  [[nodiscard]] std::vector<std::span<const char>> buffers() const;

 private:
  struct Header;
  struct Cell;
  struct State {
    std::vector<Index> free;
    std::map<uint8_t, std::vector<Index>> inherited;
  };

  Index store(uint8_t kind, const google::protobuf::MessageLite& message);
  Index allocate(State& state);
  [[nodiscard]] std::string load(Index index) const;
  std::vector<Index> take_inherited(uint8_t kind);

  Header* header_ = nullptr;
  Cell* cells_ = nullptr;
  std::span<char> buffers_;
  Synchronized<State> state_;
};

}  // namespace cistern::fs
