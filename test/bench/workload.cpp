// The timed calls of the benchmark. Prints the seconds that they took.
//
//   workload read FILE...          reads each file whole
//   workload write FILE... BYTES   writes that much to each new file and closes it
//   workload trickle FILE... BYTES the same, 4 KiB at a time
//   workload list DIR              lists a tree, with a `stat` of all that is in it
//   workload epoch DIR             lists a tree, and reads its files in shuffled order
//   workload fill DIR FILES BYTES  makes a tree with a thousand files in each folder
//   workload hollow DIR FILES BYTES  the same of holes, which no disk need read
//   workload tcp BYTES             sends them to another thread over loopback

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <dirent.h>
#include <sys/stat.h>
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t kBlock = size_t{1} << 20U;

template <class Number>
Number must(Number result, const char* what) {
  if (result >= 0) return result;
  std::perror(what);
  std::exit(1);
}

void consume(int descriptor, std::span<char> block) {
  while (must(::read(descriptor, block.data(), block.size()), "read") > 0) continue;
  must(::close(descriptor), "close");
}

void produce(int descriptor, std::span<const char> block, size_t bytes) {
  while (bytes > 0) bytes -= must(::write(descriptor, block.data(), std::min(bytes, block.size())), "write");
  must(::close(descriptor), "close");
}

int create(const std::string& file) {
  return must(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644), "open");
}

void walk(const std::string& path,
          const std::function<void(const std::string& directory, const char* name)>& on_file) {
  DIR* const directory = ::fdopendir(must(::open(path.c_str(), O_RDONLY | O_DIRECTORY), "open"));
  if (directory == nullptr) std::abort();
  while (const dirent* const item = ::readdir(directory)) {
    if (item->d_name[0] == '.') continue;
    struct stat status{};
    must(::fstatat(::dirfd(directory), item->d_name, &status, AT_SYMLINK_NOFOLLOW), "stat");
    S_ISDIR(status.st_mode) ? walk(path + "/" + item->d_name, on_file) : on_file(path, item->d_name);
  }
  ::closedir(directory);
}

void read_epoch(const std::string& root, std::span<char> block) {
  std::vector<std::string> files;
  walk(root,
       [&](const std::string& directory, const char* name) { files.push_back(directory + "/" + name); });
  std::ranges::shuffle(files, std::mt19937_64(std::random_device{}()));
  for (const std::string& file : files) consume(must(::open(file.c_str(), O_RDONLY), "open"), block);
}

// Without a `block`, the files are holes.
void fill(const std::string& root, size_t files, std::span<const char> block, size_t bytes) {
  must(::mkdir(root.c_str(), 0755), "mkdir");
  for (size_t index = 0; index < files; ++index) {
    const std::string folder = fmt::format("{}/{}", root, index / 1000);
    if (index % 1000 == 0) must(::mkdir(folder.c_str(), 0755), "mkdir");
    const int file = create(fmt::format("{}/sample-{:08}.jpg", folder, index));
    if (block.empty()) must(::ftruncate(file, static_cast<off_t>(bytes)), "ftruncate");
    produce(file, block, block.empty() ? 0 : bytes);
  }
}

void send_over_loopback(std::span<char> block, std::span<char> other_block, size_t bytes) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = must(::socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(::bind(listener, generic, length), "bind");
  must(::listen(listener, 1), "listen");
  must(::getsockname(listener, generic, &length), "getsockname");
  const std::jthread receiver(
      [&] { consume(must(::accept(listener, nullptr, nullptr), "accept"), other_block); });
  const int sender = must(::socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(::connect(sender, generic, length), "connect");
  produce(sender, block, bytes);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  // Some processors copy several times slower to a buffer that starts just after a page does, as malloc's do.
  alignas(4096) static std::array<char, kBlock> block;
  alignas(4096) static std::array<char, kBlock> other_block;
  block.fill('x');
  other_block.fill('y');
  const auto began = std::chrono::steady_clock::now();
  if (words.size() >= 2 && words[0] == "read") {
    for (const std::string& file : std::span(words).subspan(1))
      consume(must(::open(file.c_str(), O_RDONLY), "open"), block);
  } else if (words.size() >= 3 && (words[0] == "write" || words[0] == "trickle")) {
    for (const std::string& file : std::span(words).subspan(1, words.size() - 2))
      produce(create(file), std::span(block).first(words[0] == "write" ? kBlock : 4096),
              std::stoull(words.back()));
  } else if (words.size() == 2 && words[0] == "list") {
    walk(words[1], [](const std::string&, const char*) {});
  } else if (words.size() == 2 && words[0] == "epoch") {
    read_epoch(words[1], block);
  } else if (words.size() == 4 && (words[0] == "fill" || words[0] == "hollow")) {
    fill(words[1], std::stoull(words[2]), std::span(block).first(words[0] == "fill" ? kBlock : 0),
         std::stoull(words[3]));
  } else if (words.size() == 2 && words[0] == "tcp") {
    send_over_loopback(block, other_block, std::stoull(words[1]));
  } else {
    fmt::print(stderr, "usage: see the top of test/bench/workload.cpp\n");
    return 2;
  }
  fmt::print("{}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
}
