// The timed calls of the benchmark. Prints the seconds that they took.
//
//   workload read FILE...      reads each file whole
//   workload write FILE... BYTES  writes that much to each new file and closes it
//   workload tcp BYTES         sends them to another thread over loopback

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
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
  std::vector<char> block(kBlock, 'x');
  std::vector<char> other_block(kBlock, 'y');
  const auto began = std::chrono::steady_clock::now();
  if (words.size() >= 2 && words[0] == "read") {
    for (const std::string& file : std::span(words).subspan(1))
      consume(must(::open(file.c_str(), O_RDONLY), "open"), block);
  } else if (words.size() >= 3 && words[0] == "write") {
    for (const std::string& file : std::span(words).subspan(1, words.size() - 2))
      produce(must(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644), "open"), block,
              std::stoull(words.back()));
  } else if (words.size() == 2 && words[0] == "tcp") {
    send_over_loopback(block, other_block, std::stoull(words[1]));
  } else {
    fmt::print(stderr, "usage: workload read FILE... | write FILE... BYTES | tcp BYTES\n");
    return 2;
  }
  fmt::print("{}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
}
