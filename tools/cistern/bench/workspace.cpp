#include "tools/cistern/bench/workspace.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <memory>
#include <random>
#include <thread>

#include "transport/base/unique_fd.hpp"

namespace cistern::cli::bench {
namespace filesystem = std::filesystem;
namespace {

constexpr size_t kBlock = size_t{1} << 20U;

// Some processors copy several times slower to a buffer that starts just after a page does, as malloc's do.
struct alignas(4096) Block {
  std::array<uint64_t, kBlock / sizeof(uint64_t)> words;
};

std::atomic<bool> interrupted = false;

Result<> check_signals() { return interrupted ? fail(ECANCELED, "stopped by a signal") : Result<>{}; }

Failure cannot(std::string_view verb, const filesystem::path& path, int code) {
  const bool is_full = code == ENOSPC || code == EDQUOT;
  return fail(code, "can't {} {}: {}{}", verb, printable(path.native()), describe_errno(code),
              is_full ? "; give a smaller --size" : "");
}

// Each call gives other bytes in every page, at almost no cost.
std::span<const char> next_block() {
  constexpr size_t kWordsInPage = 4096 / sizeof(uint64_t);
  static std::mt19937_64 random(std::random_device{}());
  static const auto block = [] {
    auto made = std::make_unique<Block>();
    std::ranges::generate(made->words, std::ref(random));
    return made;
  }();
  auto& words = block->words;
  for (size_t index = 0; index < words.size(); index += kWordsInPage) words[index] = random();
  return {reinterpret_cast<const char*>(words.data()), kBlock};
}

}  // namespace

Result<Workspace> Workspace::make(const filesystem::path& directory, bool keep) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    // `nohup` has made its choice.
    if (std::signal(signal, [](int) { interrupted = true; }) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  std::string own = directory / "cistern-bench-XXXXXX";
  if (::mkdtemp(own.data()) == nullptr)
    return fail(errno, "can't make a folder in {}: {}; name a directory that you can write",
                printable(directory.native()), describe_errno(errno));
  return Workspace(own, keep ? directory / "cistern-bench" : filesystem::path(own));
}

Workspace::~Workspace() {
  std::error_code ignored;
  if (!own_.empty()) filesystem::remove_all(own_, ignored);
}

void Workspace::clear() const {
  std::error_code ignored;
  for (const auto& item : filesystem::directory_iterator(own_, ignored))
    filesystem::remove_all(item, ignored);
}

Result<Paths> Workspace::dataset(uint64_t files, uint64_t file_bytes) const {
  const filesystem::path folder = datasets_ / fmt::format("{}-bytes", file_bytes);
  std::error_code error;
  if (filesystem::create_directories(folder, error); error) return cannot("make", folder, error.value());
  Paths paths;
  for (uint64_t index = 0; index < files; ++index) {
    const filesystem::path& path = paths.emplace_back(folder / std::to_string(index));
    if (filesystem::file_size(path, error) != file_bytes) {
      // Other runs may be reading the same dataset.
      TRY(write_file(own_file(0), file_bytes, true));
      if (filesystem::rename(own_file(0), path, error); error) return cannot("make", path, error.value());
    }
    evict(path);
  }
  return paths;
}

Result<> write_file(const filesystem::path& path, uint64_t bytes, bool sync) {
  UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) return cannot("write", path, errno);
  for (uint64_t offset = 0; offset < bytes; offset += kBlock) {
    TRY(check_signals());
    const auto written =
        file.write_at(next_block().first(std::min<uint64_t>(kBlock, bytes - offset)), offset);
    if (!written) return cannot("write", path, written.error().code);
  }
  if ((sync && ::fsync(file.get()) != 0) || ::close(file.release()) != 0) return cannot("write", path, errno);
  return {};
}

Result<> read_file(const filesystem::path& path, const std::function<void(size_t)>& progress) {
  thread_local const auto block = std::make_unique<Block>();
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return cannot("read", path, errno);
  for (;;) {
    TRY(check_signals());
    const ssize_t count = ::read(file.get(), block.get(), kBlock);
    if (count == 0) return {};
    if (count < 0 && errno != EINTR) return cannot("read", path, errno);
    if (count > 0) progress(count);
  }
}

Result<> sleep_until(Instant end) {
  while (!interrupted && Clock::now() < end)
    std::this_thread::sleep_for(std::min<Duration>(end - Clock::now(), 100ms));
  return check_signals();
}

void evict(const filesystem::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
}

}  // namespace cistern::cli::bench
