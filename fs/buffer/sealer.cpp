#include "fs/buffer/sealer.hpp"

namespace cistern {

void Sealer::put(BlobId blob, uint64_t offset, size_t length, uint64_t sum) {
  if (length == 0) return;
  Seal& seal = seals_[{blob, offset}];
  seal.set_blob(raw(blob));
  seal.set_offset(offset);
  seal.set_length(length);
  seal.set_checksum(sum);
}

void Sealer::finish_running() {
  if (running_) put(running_->blob, running_->offset, running_->length, sum_->take());
  running_.reset();
}

void Sealer::add(BlobId blob, uint64_t offset, std::string_view bytes) {
  if (!sum_) sum_.emplace();
  while (!bytes.empty()) {
    if (running_ && (running_->blob != blob || running_->end() != offset || offset % kLongest == 0))
      finish_running();
    if (!running_) running_ = Piece{.offset = offset, .blob = blob};
    const std::string_view part = bytes.substr(0, kLongest - offset % kLongest);
    sum_->add(part);
    running_->length += part.size();
    offset += part.size();
    bytes.remove_prefix(part.size());
  }
}

Result<> Sealer::open(BlobId blob, uint64_t from, uint64_t to, const ReadBack& read_back) {
  if (running_ && running_->blob == blob && running_->offset < to && from < running_->end()) finish_running();
  auto next = seals_.upper_bound({blob, from});
  if (next != seals_.begin() && std::prev(next)->first.first == blob &&
      end_of(std::prev(next)->second) > from)
    --next;

  // Only the first and the last can stick out, and nothing changes before both have been read.
  std::vector<std::pair<uint64_t, std::string>> remains;
  const auto first = next;
  for (; next != seals_.end() && next->first < Key{blob, to}; ++next) {
    const Seal& seal = next->second;
    if (from <= seal.offset() && end_of(seal) <= to) continue;
    LET(const std::string bytes, read_back(seal.offset(), seal.length()));
    if (checksum(bytes) != seal.checksum()) return fail(EBADMSG);
    if (seal.offset() < from) remains.emplace_back(seal.offset(), bytes.substr(0, from - seal.offset()));
    if (end_of(seal) > to) remains.emplace_back(to, bytes.substr(to - seal.offset()));
  }
  seals_.erase(first, next);
  for (const auto& [offset, bytes] : remains) put(blob, offset, bytes.size(), checksum(bytes));
  return {};
}

std::vector<Seal> Sealer::take() {
  finish_running();
  sum_.reset();
  std::vector<Seal> seals;
  for (auto& [key, seal] : std::exchange(seals_, {})) seals.push_back(std::move(seal));
  return seals;
}

}  // namespace cistern
