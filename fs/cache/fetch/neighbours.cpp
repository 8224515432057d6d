#include "fs/cache/fetch/neighbours.hpp"

#include <fcntl.h>

namespace cistern::fs {
namespace {

// For so long a job that has just begun may read what this one is reading too.
constexpr Duration kSurveyInterval = 100ms;

// False if another job has it.
bool set_lock(const UniqueFd& file, ChunkKey chunk, int16_t type) {
  struct flock range{
      .l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(hash_of(chunk) / 4), .l_len = 1};
  return ::fcntl(file.get(), F_OFD_SETLK, &range) == 0 || errno != EAGAIN;
}

}  // namespace

void Neighbours::begin(UniqueFd locks, Survey survey) {
  locks_ = std::move(locks);
  survey_ = std::move(survey);
}

Async<> Neighbours::survey() {
  const Instant began = Clock::now();
  caches_ = co_await disk_.run([this] {
    auto found = std::make_shared<Caches>();
    for (const std::filesystem::path& path : survey_()) {
      UniqueFd folder(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
      if (folder) found->push_back(std::move(folder));
    }
    return found;
  });
  next_survey_ = Clock::now() + std::clamp<Duration>(20 * (Clock::now() - began), kSurveyInterval, 1s);
  co_return Result<>{};
}

void Neighbours::unlock(ChunkKey chunk) const { set_lock(locks_, chunk, F_UNLCK); }

std::optional<Bytes> Neighbours::read_from(const UniqueFd& folder, const IncomingChunk& chunk) const {
  const auto location = ChunkLocations::find(folder, ChunkLocations::key_of(chunk.key, chunk.origin));
  if (!location) return std::nullopt;
  const std::string name = ChunkFile::name_of(location->file, location->in_segment);
  const UniqueFd file(::openat(folder.get(), name.c_str(), O_RDONLY | O_CLOEXEC));
  const MutableBuffer space = buffers_.take(chunk.length());
  if (file.read_at(space.span, location->offset).value_or(0) != chunk.length()) return std::nullopt;
  const Bytes bytes = space.first(chunk.length());
  return chunk_checksum(bytes.view) == location->checksum ? std::optional(bytes) : std::nullopt;
}

Task<std::optional<Bytes>> Neighbours::read(IncomingChunk chunk) {
  if (!survey_ || !chunk.origin.lasting) co_return std::nullopt;
  const std::function<Async<>()> look_around = [this] { return survey(); };
  if (Clock::now() >= next_survey_) std::ignore = co_await surveying_.run(0, look_around);
  const std::shared_ptr<const Caches> caches = caches_;
  if (!caches || caches->empty()) co_return std::nullopt;
  // The job that has the lock may have been stopped.
  for (Backoff backoff(200us, 10ms); !set_lock(locks_, chunk.key, F_WRLCK) && backoff.total() < patience_;)
    co_await loop_.sleep(backoff.next());
  auto bytes = co_await disk_.run([&] {
    std::optional<Bytes> found;
    for (auto cache = caches->begin(); !found && cache != caches->end(); ++cache)
      found = read_from(*cache, chunk);
    return found;
  });
  under_way_[chunk.key] = bytes.has_value();
  if (!bytes) co_return std::nullopt;
  unlock(chunk.key);
  bytes_ += bytes->size();
  co_return bytes;
}

bool Neighbours::has_supplied(ChunkKey chunk) const {
  const auto found = under_way_.find(chunk);
  return found != under_way_.end() && found->second;
}

void Neighbours::end(ChunkKey chunk) {
  if (const auto ended = under_way_.extract(chunk); ended && !ended.mapped()) unlock(chunk);
}

}  // namespace cistern::fs
