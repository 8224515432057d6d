#include "fs/buffer/block_checksummer.hpp"

namespace cistern::fs {

void BlockChecksummer::put(BlobId blob, uint64_t offset, size_t length, uint64_t sum) {
  if (length == 0) return;
  BlockChecksum& block = blocks_[{blob, offset}];
  block.set_blob(raw(blob));
  block.set_offset(offset);
  block.set_length(length);
  block.set_checksum(sum);
}

void BlockChecksummer::finish_running() {
  if (running_) put(running_->blob, running_->offset, running_->length, sum_->take());
  running_.reset();
}

void BlockChecksummer::add(BlobId blob, uint64_t offset, std::string_view bytes) {
  if (!sum_) sum_.emplace();
  while (!bytes.empty()) {
    if (running_ && (running_->blob != blob || running_->end() != offset || offset % kLongest == 0))
      finish_running();
    if (!running_) running_ = Extent{.offset = offset, .blob = blob};
    const std::string_view part = bytes.substr(0, kLongest - offset % kLongest);
    sum_->add(part);
    running_->length += part.size();
    offset += part.size();
    bytes.remove_prefix(part.size());
  }
}

Result<> BlockChecksummer::open(BlobId blob, uint64_t from, uint64_t to, const ReadBack& read_back) {
  if (running_ && running_->blob == blob && running_->offset < to && from < running_->end()) finish_running();
  auto next = blocks_.upper_bound({blob, from});
  if (next != blocks_.begin() && std::prev(next)->first.first == blob &&
      end_of(std::prev(next)->second) > from)
    --next;

  // Only the first and the last can stick out, and nothing changes before both have been read.
  std::vector<std::pair<uint64_t, std::string>> remains;
  const auto first = next;
  for (; next != blocks_.end() && next->first < Key{blob, to}; ++next) {
    const BlockChecksum& block = next->second;
    if (from <= block.offset() && end_of(block) <= to) continue;
    LET(const std::string bytes, read_back(block.offset(), block.length()));
    if (checksum(bytes) != block.checksum()) return fail(EBADMSG);
    if (block.offset() < from) remains.emplace_back(block.offset(), bytes.substr(0, from - block.offset()));
    if (end_of(block) > to) remains.emplace_back(to, bytes.substr(to - block.offset()));
  }
  blocks_.erase(first, next);
  for (const auto& [offset, bytes] : remains) put(blob, offset, bytes.size(), checksum(bytes));
  return {};
}

std::vector<BlockChecksum> BlockChecksummer::take() {
  finish_running();
  sum_.reset();
  std::vector<BlockChecksum> blocks;
  for (auto& [key, block] : std::exchange(blocks_, {})) blocks.push_back(std::move(block));
  return blocks;
}

}  // namespace cistern::fs
