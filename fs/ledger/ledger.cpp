#include "fs/ledger/ledger.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace cistern::fs {
namespace {

constexpr size_t kCellSize = 64;
// Most inodes take one.
constexpr size_t kCells = size_t{1} << 24U;

}  // namespace

// In the place of cell 0.
struct Ledger::Header {
  uint64_t daemons;
  uint64_t last_serial;
  Index last_cell;
  uint32_t buffers;
  std::atomic<bool> has_overflowed;
};

// A note is a chain of these.
struct Ledger::Cell {
  // In a note's first, and else 0: its serial number, with its kind in the lowest byte. Written last.
  std::atomic<uint64_t> tag;
  Index next;
  uint8_t size;
  std::array<char, 51> bytes;
};

Ledger::Note& Ledger::Note::operator=(Note&& other) noexcept {
  const Note replaced(std::move(*this));
  ledger_ = other.ledger_;
  index_ = other.release();
  return *this;
}

Result<std::span<char>> Ledger::map() {
  static_assert(sizeof(Cell) == kCellSize && sizeof(Header) <= kCellSize);
  constexpr size_t kSize = kCells * kCellSize + kBuffers * kBufferSize;
  void* const memory =
      ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    return fail(errno, "can't reserve {} MiB of addresses: {}; raise `ulimit -v`", kSize >> 20U,
                describe_errno(errno));
  // A core dump would fill all of it.
  ::madvise(memory, kSize, MADV_DONTDUMP);
  return std::span(static_cast<char*>(memory), kSize);
}

Ledger::Ledger(std::span<char> memory)
    : header_(reinterpret_cast<Header*>(memory.data())),
      cells_(reinterpret_cast<Cell*>(memory.data())),
      buffers_(memory.subspan(kCells * kCellSize)) {
  ++header_->daemons;
  const auto state = state_.lock();
  std::vector<bool> is_used(header_->last_cell + 1);
  for (Index index = 1; index <= header_->last_cell; ++index) {
    const uint64_t tag = cells_[index].tag;
    if (tag == 0) continue;
    state->inherited[static_cast<uint8_t>(tag)].push_back(index);
    for (Index part = index; part != 0; part = cells_[part].next) is_used[part] = true;
  }
  for (Index index = 1; index <= header_->last_cell; ++index) {
    if (!is_used[index]) state->free.push_back(index);
  }
}

uint64_t Ledger::predecessors() const { return is_kept() ? header_->daemons - 1 : 0; }

bool Ledger::is_complete() const { return !is_kept() || !header_->has_overflowed; }

Ledger::Index Ledger::allocate(State& state) {
  if (state.free.empty()) return ++header_->last_cell;
  const Index index = state.free.back();
  state.free.pop_back();
  return index;
}

Ledger::Index Ledger::store(uint8_t kind, const google::protobuf::MessageLite& message) {
  const std::string bytes = message.SerializeAsString();
  const auto state = state_.lock();
  if (bytes.size() / sizeof(Cell::bytes) + 1 >= state->free.size() + kCells - header_->last_cell) {
    header_->has_overflowed = true;
    return 0;
  }
  const Index first = allocate(*state);
  std::string_view rest = bytes;
  for (Index index = first; index != 0; index = cells_[index].next) {
    Cell& cell = cells_[index];
    cell.size = rest.copy(cell.bytes.data(), cell.bytes.size());
    rest.remove_prefix(cell.size);
    cell.next = rest.empty() ? 0 : allocate(*state);
  }
  cells_[first].tag.store(++header_->last_serial << 8U | kind, std::memory_order_release);
  return first;
}

void Ledger::erase(Index index) {
  if (index == 0) return;
  const auto state = state_.lock();
  cells_[index].tag.store(0, std::memory_order_release);
  for (; index != 0; index = cells_[index].next) state->free.push_back(index);
}

std::string Ledger::load(Index index) const {
  std::string bytes;
  for (; index != 0; index = cells_[index].next) bytes.append(cells_[index].bytes.data(), cells_[index].size);
  return bytes;
}

std::vector<Ledger::Index> Ledger::take_inherited(uint8_t kind) {
  std::vector<Index> indices = std::exchange(state_.lock()->inherited[kind], {});
  std::ranges::sort(indices, {}, [this](Index index) { return cells_[index].tag.load(); });
  return indices;
}

std::span<char> Ledger::claim_buffer(size_t number) {
  const std::span buffer = buffers_.subspan(number * kBufferSize, kBufferSize);
  // The kernel gives a dying process no new page, and would fail the request that it was copying.
  std::ranges::fill(buffer, 0);
  const auto state = state_.lock();
  header_->buffers = std::max<uint32_t>(header_->buffers, number + 1);
  return buffer;
}

std::vector<std::span<const char>> Ledger::buffers() const {
  std::vector<std::span<const char>> claimed(header_->buffers);
  for (size_t number = 0; number < claimed.size(); ++number)
    claimed[number] = buffers_.subspan(number * kBufferSize, kBufferSize);
  return claimed;
}

}  // namespace cistern::fs
