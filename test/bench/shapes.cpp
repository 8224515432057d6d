// The calls of loaders and savers, made by several processes at once. Prints the seconds that they took.
//
//   shapes PROCESSES files ROOT LIST        each reads its share of the files in LIST, whole
//   shapes PROCESSES slices FILE BYTES N    they make N reads of BYTES, at random multiples of that
//   shapes PROCESSES map FILE               each maps the file, and copies its share of it 4 MiB at a time
//   shapes PROCESSES write DIR N BYTES PART they make N files of BYTES, in writes of PART

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr size_t kTensor = size_t{4} << 20U;
constexpr size_t kRead = size_t{1} << 20U;
alignas(4096) std::array<char, kTensor> memory;

// One of `of` processes, which take the items in turn.
struct Share {
  size_t first;
  size_t of;
};

void require(bool has_worked, const std::string& path) {
  if (has_worked) return;
  std::perror(path.c_str());
  ::_exit(1);
}

struct File {
  explicit File(const std::string& path, int flags = O_RDONLY) : fd(::open(path.c_str(), flags, 0644)) {
    struct stat status{};
    require(fd >= 0 && (flags != O_RDONLY || ::fstat(fd, &status) == 0), path);
    size = status.st_size;
  }
  File(const File&) = delete;
  ~File() { require(::close(fd) == 0, "close"); }

  int fd;
  size_t size = 0;
};

void read_files(Share share, const std::vector<std::string>& paths) {
  for (size_t index = share.first; index < paths.size(); index += share.of) {
    const File file(paths[index]);
    size_t total = 0;
    for (ssize_t count = 0; (count = ::read(file.fd, memory.data(), kRead)) > 0;) total += count;
    require(total == file.size, paths[index]);
  }
}

void read_slices(Share share, const std::string& path, size_t bytes, size_t count) {
  const File file(path);
  std::mt19937_64 random(share.first);
  for (size_t done = share.first; done < count; done += share.of) {
    const auto offset = static_cast<off_t>(random() % (file.size / bytes) * bytes);
    require(::pread(file.fd, memory.data(), bytes, offset) == static_cast<ssize_t>(bytes), path);
  }
}

void copy_tensors(Share share, const std::string& path) {
  const File file(path);
  const void* const mapping = ::mmap(nullptr, file.size, PROT_READ, MAP_PRIVATE, file.fd, 0);
  require(mapping != MAP_FAILED, path);
  for (size_t offset = share.first * kTensor; offset < file.size; offset += share.of * kTensor) {
    std::copy_n(static_cast<const char*>(mapping) + offset, std::min(kTensor, file.size - offset),
                memory.data());
    // Else the compiler could leave the copy out.
    asm volatile("" : : "r"(memory.data()) : "memory");
  }
}

void write_files(Share share, const std::string& folder, size_t count, size_t bytes, size_t part) {
  for (size_t index = share.first; index < count; index += share.of) {
    const File file(fmt::format("{}/{}", folder, index), O_WRONLY | O_CREAT | O_TRUNC);
    for (size_t left = bytes; left > 0;) {
      const ssize_t written = ::write(file.fd, memory.data(), std::min({left, part, memory.size()}));
      require(written > 0, folder);
      left -= written;
    }
  }
}

std::function<void(Share)> work_for(const std::vector<std::string>& words) {
  const auto is = [&](const char* mode, size_t arguments) {
    return words.size() == 2 + arguments && words[1] == mode;
  };
  const auto number = [&](size_t index) { return std::stoull(words[index]); };
  if (is("slices", 3))
    return [&, number](Share share) { read_slices(share, words[2], number(3), number(4)); };
  if (is("map", 1)) return [&](Share share) { copy_tensors(share, words[2]); };
  if (is("write", 4))
    return [&, number](Share share) { write_files(share, words[2], number(3), number(4), number(5)); };
  if (!is("files", 2)) return nullptr;
  std::vector<std::string> paths;
  std::ifstream list(words[3]);
  for (std::string name; std::getline(list, name);) paths.push_back(words[2] + "/" + name);
  return [paths = std::move(paths)](Share share) { read_files(share, paths); };
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto work = work_for(words);
  if (!work) {
    fmt::print(stderr, "usage: see the top of test/bench/shapes.cpp\n");
    return 2;
  }
  std::ranges::generate(memory,
                        [random = std::minstd_rand(argc)]() mutable { return static_cast<char>(random()); });
  const size_t processes = std::stoull(words[0]);
  const auto began = std::chrono::steady_clock::now();
  for (size_t process = 0; process < processes; ++process) {
    const pid_t child = ::fork();
    require(child >= 0, "fork");
    if (child > 0) continue;
    work({process, processes});
    ::_exit(0);
  }
  for (int status = 0; ::wait(&status) > 0;) {
    if (status != 0) return 1;
  }
  fmt::print("{}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
}
