#include "fs/replica/replica_service.hpp"

#include "transport/bytes/checksum.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kSpecsAtOnce = 4;

bool matches(std::span<const BlockChecksum* const> run, std::string_view bytes) {
  const uint64_t start = run.front()->offset();
  return bytes.size() == end_of(*run.back()) - start &&
         std::ranges::all_of(run, [&](const BlockChecksum* block) {
           return checksum(bytes.substr(block->offset() - start, block->length())) == block->checksum();
         });
}

// Blocks that follow each other in one blob, and fit in one transfer.
std::vector<std::vector<const BlockChecksum*>> split_into_runs(const ReplicaSpec& spec, bool skips_gaps) {
  std::vector<std::vector<const BlockChecksum*>> runs;
  for (const BlockChecksum& block : spec.blocks()) {
    const bool continues = !runs.empty() && runs.back().back()->blob() == block.blob() &&
                           (skips_gaps || end_of(*runs.back().back()) == block.offset()) &&
                           end_of(block) - runs.back().front()->offset() <= kBulkSize;
    (continues ? runs.back() : runs.emplace_back()).push_back(&block);
  }
  return runs;
}

// Those of small files that follow each other in a pack, and fit in one transfer. Any other is alone.
std::vector<std::vector<const ReplicaSpec*>> group_neighbours(const TakeCopies& request) {
  std::vector<std::vector<const ReplicaSpec*>> groups;
  std::multimap<std::pair<uint64_t, uint64_t>, const ReplicaSpec*> by_place;
  for (const ReplicaSpec& spec : request.specs()) {
    if (spec.blocks_size() == 1)
      by_place.emplace(std::pair(spec.blocks(0).blob(), spec.blocks(0).offset()), &spec);
    if (spec.blocks_size() != 1) groups.push_back({&spec});
  }
  for (const ReplicaSpec* last = nullptr; const auto& [place, spec] : by_place) {
    const bool continues =
        last != nullptr &&
        place == std::pair(last->blocks(0).blob(), in_whole_blocks(end_of(last->blocks(0)))) &&
        std::ranges::equal(last->sources(), spec->sources()) &&
        end_of(spec->blocks(0)) - groups.back().front()->blocks(0).offset() <= kBulkSize;
    (continues ? groups.back() : groups.emplace_back()).push_back(last = spec);
  }
  return groups;
}

Failure no_room() { return fail(ENOSPC, "this node has no room for them; give a larger --cache"); }

}  // namespace

ReplicaService::ReplicaService(Cluster& cluster, Buffer& buffer, BufferPool& buffers, BlockingPool& disk,
                               size_t runs_at_once)
    : cluster_(cluster), buffer_(buffer), buffers_(buffers), disk_(disk), runs_at_once_(runs_at_once) {
  cluster.rpc().serve(this, &ReplicaService::on_take);
  cluster.rpc().serve(this, &ReplicaService::on_read);
}

Async<Taken> ReplicaService::on_take(const TakeCopies& request) {
  std::map<const ReplicaSpec*, int> errors;
  const auto groups = group_neighbours(request);
  std::ignore = co_await for_each_concurrently(cluster_.loop(), groups.size(), kSpecsAtOnce,
                                               [&](size_t index) -> Async<> {
                                                 Result<> together = fail(EAGAIN);
                                                 if (groups[index].size() > 1)
                                                   together = co_await take(groups[index]);
                                                 if (together) co_return together;
                                                 for (const ReplicaSpec* const& spec : groups[index]) {
                                                   const auto kept = co_await take({&spec, 1});
                                                   if (!kept) errors[spec] = kept.error().code;
                                                   if (!kept) note_failure(kept.error());
                                                 }
                                                 co_return Result<>{};
                                               });
  Taken taken;
  for (const ReplicaSpec& spec : request.specs()) taken.add_errors(errors[&spec]);
  co_return taken;
}

void ReplicaService::note_failure(const Error& error) {
  // Those come of checking what is here, and of asking for what has drained meanwhile.
  if (error.code == ENODATA || error.message.empty()) return;
  cluster_.alerts().note_failure(
      Alerts::Kind::kCopy,
      "copies of other nodes' undrained files keep failing, so those have fewer than --copies: " +
          error.text());
}

Async<> ReplicaService::take(Specs specs) {
  ReplicaSpec spec = *specs.front();
  for (const ReplicaSpec* neighbour : specs.subspan(1)) spec.mutable_blocks()->MergeFrom(neighbour->blocks());
  std::map<BlobId, uint64_t> sizes;
  uint64_t fresh_space = 0;
  for (const BlockChecksum& block : spec.blocks()) {
    if (block.length() > kBulkSize || block.offset() > kLargestFile) co_return fail(EPROTO);
    sizes[BlobId{block.blob()}] += block.length();
    const auto blob = buffer_.find(BlobId{block.blob()});
    if (!blob || (!blob->has_block(block) && !buffer_.is_stray(blob->id))) fresh_space += space_for(block);
  }
  // The rest is for this node's own writes.
  if (fresh_space > 0 &&
      buffer_.partner_space() + arriving_space_ + fresh_space > buffer_.disks().capacity() / 2)
    co_return no_room();

  arriving_space_ += fresh_space;
  std::map<BlobId, std::shared_ptr<Blob>> blobs;
  for (const auto& [id, size] : sizes) blobs[id] = co_await buffer_.blob_for_copy(id, size);
  const auto runs = split_into_runs(spec, specs.size() > 1);
  auto copied =
      co_await for_each_concurrently(cluster_.loop(), runs.size(), runs_at_once_, [&](size_t index) {
        return take_run(spec, *blobs.at(BlobId{runs[index].front()->blob()}), runs[index]);
      });
  arriving_space_ -= fresh_space;
  Blobs kept;
  for (const auto& [id, blob] : blobs) kept.push_back(blob);
  CO_TRY(copied);
  for (const ReplicaSpec* taken : specs) buffer_.keep_copy(*taken, kept);
  co_return copied;
}

// ENODATA if it is not intact here, and there is no source.
Async<> ReplicaService::take_run(const ReplicaSpec& spec, Blob& blob, Blocks run) {
  if (blob.has_block(*run.front()) || buffer_.is_stray(blob.id)) {
    const auto intact = co_await disk_.run([&]() -> Result<bool> {
      LET(const Bytes bytes, blob.read_unchecked(run.front()->offset(), end_of(*run.back()), buffers_));
      return matches(run, bytes.view);
    });
    if (!intact && intact.error().code != EIO) co_return Failure(intact.error());
    if (intact.value_or(false)) {
      for (const BlockChecksum* block : run) blob.add_block(*block);
      co_return Result<>{};
    }
  }

  ReadBlocks request;
  for (const BlockChecksum* block : run) *request.add_blocks() = *block;
  Error failure{spec.sources().empty() ? ENODATA : EAGAIN};
  for (const uint32_t source : spec.sources()) {
    for (const bool suspected : {false, true}) {
      request.set_suspected(suspected);
      const auto bytes = co_await cluster_.call<Bytes>(
          Rank{source}, {request, end_of(*run.back()) - run.front()->offset()}, cluster_.failover_timeout());
      if (!bytes && is_unreachable(bytes.error()) && cluster_.is_member(Rank{source}))
        failure.message =
            bytes.error().text() + "; check the network with `cistern doctor BACKING` on all nodes";
      if (!bytes) break;
      const auto stored = co_await disk_.run([&] { return write_blocks(blob, run, bytes->view); });
      if (!failed_with(stored, EBADMSG)) co_return stored;
    }
  }
  co_return Failure(failure);
}

Result<> ReplicaService::write_blocks(Blob& blob, Blocks run, std::string_view bytes) {
  if (!matches(run, bytes)) return fail(EBADMSG);
  for (size_t first = 0, end = 1; first < run.size(); ++end) {
    if (end < run.size() && end_of(*run[end - 1]) == run[end]->offset()) continue;
    const uint64_t offset = run[first]->offset();
    TRY(write_adjoining(blob, run.subspan(first, end - first),
                        bytes.substr(offset - run.front()->offset(), end_of(*run[end - 1]) - offset)));
    first = end;
  }
  return {};
}

Result<> ReplicaService::write_adjoining(Blob& blob, Blocks run, std::string_view bytes) {
  uint64_t space = 0;
  if (!blob.has_block(*run.front())) {
    for (const BlockChecksum* block : run) space += space_for(*block);
  }
  if (!blob.file.disk().reserve(space, EvictionClass::kUndrained)) return no_room();
  blob.file.charge(space);
  LET(const auto descriptor, blob.open());
  auto written = descriptor->write_at(bytes, run.front()->offset());
  if (!written && is_out_of_space(written.error())) blob.file.disk().note_full_disk();
  TRY(written);
  for (const BlockChecksum* block : run) blob.add_block(*block);
  return {};
}

Async<Bytes> ReplicaService::on_read(const ReadBlocks& request) {
  if (request.blocks().empty()) co_return fail(EPROTO);
  const BlockChecksum& first = request.blocks(0);
  const Extent run{.length = end_of(*request.blocks().rbegin()) - first.offset(),
                   .blob = BlobId{first.blob()},
                   .blob_offset = first.offset()};
  if (run.length > kBulkSize) co_return fail(EPROTO);
  Instant written;
  if (const auto blob = buffer_.find(run.blob)) written = blob->made_at;
  while (buffer_.activity().has_precedence(Clock::now(), written))
    co_await cluster_.loop().sleep(WriteActivity::kPause / 2);
  if (!request.suspected()) {
    auto bytes = co_await disk_.run([&]() -> Result<Bytes> {
      LET(const Slice slice, buffer_.slice(run));
      return slice.load(buffers_);
    });
    if (bytes) co_return bytes;
  }
  co_return co_await buffer_.read(run);
}

}  // namespace cistern::fs
