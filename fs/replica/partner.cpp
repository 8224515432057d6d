#include "fs/replica/partner.hpp"

#include "transport/bytes/checksum.hpp"

namespace cistern {
namespace {

constexpr size_t kConsignmentsAtOnce = 4;
constexpr size_t kRunsAtOnce = 2;

bool matches(std::span<const Seal* const> run, std::string_view bytes) {
  const uint64_t start = run.front()->offset();
  return bytes.size() == end_of(*run.back()) - start && std::ranges::all_of(run, [&](const Seal* seal) {
           return checksum(bytes.substr(seal->offset() - start, seal->length())) == seal->checksum();
         });
}

// Seals that follow each other in one blob, and fit in one transfer.
std::vector<std::vector<const Seal*>> split_into_runs(const Consignment& consignment) {
  std::vector<std::vector<const Seal*>> runs;
  for (const Seal& seal : consignment.seals()) {
    const bool continues = !runs.empty() && runs.back().back()->blob() == seal.blob() &&
                           end_of(*runs.back().back()) == seal.offset() &&
                           end_of(seal) - runs.back().front()->offset() <= kBulkSize;
    (continues ? runs.back() : runs.emplace_back()).push_back(&seal);
  }
  return runs;
}

Failure no_room() { return fail(ENOSPC, "this node has no room for them; give a larger --cache"); }

}  // namespace

Partner::Partner(Cluster& cluster, Buffer& buffer, BufferPool& buffers, BlockingPool& disk)
    : cluster_(cluster), buffer_(buffer), buffers_(buffers), disk_(disk) {
  cluster.rpc().serve(this, &Partner::on_take);
  cluster.rpc().serve(this, &Partner::on_read);
}

Async<Taken> Partner::on_take(const TakeCopies& request) {
  Taken taken;
  while (taken.errors_size() < request.consignments_size()) taken.add_errors(0);
  std::ignore = co_await for_each_concurrently(
      cluster_.loop(), request.consignments_size(), kConsignmentsAtOnce, [&](size_t index) -> Async<> {
        const auto kept = co_await take(request.consignments(static_cast<int>(index)));
        if (!kept) taken.set_errors(static_cast<int>(index), kept.error().code);
        if (!kept) note_failure(kept.error());
        co_return Result<>{};
      });
  co_return taken;
}

void Partner::note_failure(const Error& error) {
  // Those come of checking what is here, and of asking for what has drained meanwhile.
  if (error.code == ENODATA || error.message.empty()) return;
  cluster_.alerts().note_failure(
      Alerts::Kind::kCopy,
      "copies of other nodes' undrained files keep failing, so those have fewer than --copies: " +
          error.text());
}

Async<> Partner::take(const Consignment& consignment) {
  std::map<BlobId, std::shared_ptr<Blob>> blobs;
  uint64_t fresh_bytes = 0;
  for (const Seal& seal : consignment.seals()) {
    if (seal.length() > kBulkSize || seal.offset() > kLargestFile) co_return fail(EPROTO);
    auto& blob = blobs[BlobId{seal.blob()}];
    if (!blob) blob = buffer_.blob_for_copy(BlobId{seal.blob()});
    if (!blob->has_seal(seal) && !buffer_.is_stray(blob->id)) fresh_bytes += seal.length();
  }
  // The rest is for this node's own writes.
  if (fresh_bytes > 0 &&
      buffer_.partner_bytes() + arriving_bytes_ + fresh_bytes > buffer_.store().capacity() / 2)
    co_return no_room();

  arriving_bytes_ += fresh_bytes;
  const auto runs = split_into_runs(consignment);
  auto copied = co_await for_each_concurrently(cluster_.loop(), runs.size(), kRunsAtOnce, [&](size_t index) {
    return take_run(consignment, *blobs.at(BlobId{runs[index].front()->blob()}), runs[index]);
  });
  arriving_bytes_ -= fresh_bytes;
  Blobs kept;
  for (const auto& [id, blob] : blobs) kept.push_back(blob);
  if (copied) buffer_.keep_copy(consignment, kept);
  co_return copied;
}

// ENODATA if it is not intact here, and there is no source.
Async<> Partner::take_run(const Consignment& consignment, Blob& blob, Seals run) {
  if (blob.has_seal(*run.front()) || buffer_.is_stray(blob.id)) {
    const auto intact = co_await disk_.run([&]() -> Result<bool> {
      LET(const Bytes bytes, blob.read_unchecked(run.front()->offset(), end_of(*run.back()), buffers_));
      return matches(run, bytes.view);
    });
    if (!intact && intact.error().code != EIO) co_return Failure(intact.error());
    if (intact.value_or(false)) {
      for (const Seal* seal : run) blob.add_seal(*seal);
      co_return Result<>{};
    }
  }

  ReadSealed request;
  for (const Seal* seal : run) *request.add_seals() = *seal;
  Error failure{consignment.sources().empty() ? ENODATA : EAGAIN};
  for (const uint32_t source : consignment.sources()) {
    for (const bool suspected : {false, true}) {
      request.set_suspected(suspected);
      const auto bytes = co_await cluster_.call<Bytes>(Rank{source}, request, cluster_.patience());
      if (!bytes && is_unreachable(bytes.error()) && cluster_.is_member(Rank{source}))
        failure.message =
            bytes.error().text() + "; check the network with `cistern doctor BACKING` on all nodes";
      if (!bytes) break;
      const auto stored = co_await disk_.run([&] { return store(blob, run, bytes->view); });
      if (!failed_with(stored, EBADMSG)) co_return stored;
    }
  }
  co_return Failure(failure);
}

Result<> Partner::store(Blob& blob, Seals run, std::string_view bytes) {
  if (!matches(run, bytes)) return fail(EBADMSG);
  const uint64_t start = run.front()->offset();
  // The block in which it starts has been paid for by the bytes before it, if there are any.
  const uint64_t space =
      blob.has_seal(*run.front()) ? 0 : in_whole_blocks(start + bytes.size()) - in_whole_blocks(start);
  if (!buffer_.store().reserve(space, Use::kUndrained)) return no_room();
  blob.file.charge(space);
  LET(const auto descriptor, blob.file.open());
  auto written = descriptor->write_at(bytes, start);
  if (!written && is_out_of_space(written.error())) buffer_.store().note_full_disk();
  TRY(written);
  for (const Seal* seal : run) blob.add_seal(*seal);
  return {};
}

Async<Bytes> Partner::on_read(const ReadSealed& request) {
  if (request.seals().empty()) co_return fail(EPROTO);
  const Seal& first = request.seals(0);
  const Piece run{.length = end_of(*request.seals().rbegin()) - first.offset(),
                  .blob = BlobId{first.blob()},
                  .blob_offset = first.offset()};
  if (run.length > kBulkSize) co_return fail(EPROTO);
  while (buffer_.spell().has_precedence(Clock::now()))
    co_await cluster_.loop().sleep(WritingSpell::kPause / 2);
  if (!request.suspected()) {
    auto bytes = co_await disk_.run([&]() -> Result<Bytes> {
      LET(const Slice slice, buffer_.slice(run));
      return slice.load(buffers_);
    });
    if (bytes) co_return bytes;
  }
  co_return co_await buffer_.read(run);
}

}  // namespace cistern
