#include "daemon/coordination/request_board.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/coordination/stream_budget.hpp"
#include "fs/drain/pacing/concurrency_tuner.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr size_t kLargestBoardFile = 4096;
constexpr size_t kMaxRequests = 256;
constexpr size_t kMaxBoardNames = 4096;
constexpr std::string_view kRequestExtension = ".drain";
// Then a dead job's file is removed.
constexpr Duration kRequestRemains = 10min;

double seconds_of(const timespec& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

struct BoardFile {
  std::string text;
  double written_at = 0;
};

Result<BoardFile> read_board_file(const filesystem::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return fail(errno);
  if (!S_ISREG(status.st_mode) || std::cmp_greater(status.st_size, kLargestBoardFile))
    return fail(EINVAL, "it is no plain file of up to {} bytes", kLargestBoardFile);
  std::string text(kLargestBoardFile, '\0');
  LET(const size_t length, file.read_at(text, 0));
  text.resize(length);
  return BoardFile{std::move(text), seconds_of(status.st_mtim)};
}

std::optional<DrainRequest> parse_request(const std::string& text) {
  DrainRequest request{.format = 0};
  try {
    Json::parse(text).get_to(request);
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  const auto is_speed = [](double speed) { return speed >= 0 && speed < 1e15; };
  const auto is_point = [&](const auto& point) {
    return point.first > 0 && point.first <= ConcurrencyTuner::kMaxStreams && is_speed(point.second);
  };
  const double period = request.period_seconds.value_or(1);
  const bool is_sound = request.format == DrainRequest::kFormat && period >= 1 && period < 1e7 &&
                        is_speed(request.bytes_per_second) && is_speed(request.store_bytes_per_second) &&
                        std::ranges::all_of(request.curve, is_point);
  return is_sound ? std::optional(std::move(request)) : std::nullopt;
}

}  // namespace

Result<double> RequestBoard::post(const DrainRequest& request) const {
  const filesystem::path draft = directory_ / (name_ + ".new");
  const auto make = [&] {
    return UniqueFd(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  };
  UniqueFd file = make();
  if (!file) {
    std::error_code error;
    filesystem::create_directories(directory_, error);
    if (error) return fail(error.value());
    ::unlink(draft.c_str());
    file = make();
  }
  if (!file) return fail(errno);
  // Other users' jobs read it too.
  ::fchmod(file.get(), 0644);
  TRY(file.write_at(Json(request).dump() + "\n", 0));
  file = {};
  const filesystem::path own = directory_ / (name_ + std::string(kRequestExtension));
  struct stat status{};
  if (::rename(draft.c_str(), own.c_str()) != 0 || ::lstat(own.c_str(), &status) != 0) return fail(errno);
  return seconds_of(status.st_mtim);
}

void RequestBoard::withdraw() const {
  ::unlink((directory_ / (name_ + std::string(kRequestExtension))).c_str());
}

Result<RequestBoard::View> RequestBoard::read(double now) const {
  View view;
  std::error_code error;
  filesystem::directory_iterator item(directory_, error);
  for (size_t names = 0; !error && item != end(item) && names < kMaxBoardNames;
       ++names, item.increment(error)) {
    const filesystem::path& path = item->path();
    if (path.filename() == "streams") {
      const auto budget = read_board_file(path);
      view.budget = budget ? parse_stream_budget(budget->text) : Failure(budget.error());
    }
    if (path.extension() != kRequestExtension || path.stem() == name_ || view.others.size() == kMaxRequests)
      continue;
    const auto file = read_board_file(path);
    const double age = file ? std::abs(now - file->written_at) : 0;
    auto request = file ? parse_request(file->text) : std::nullopt;
    if (request && age > in_seconds(kRequestRemains)) ::unlink(path.c_str());
    if (!request || age > in_seconds(kExpiry)) continue;
    request->name = path.stem();
    view.others.push_back(std::move(*request));
  }
  if (error) return fail(error.value());
  return view;
}

}  // namespace cistern::daemon
