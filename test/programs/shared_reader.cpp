// Reads a file through one descriptor from two processes, with two threads and a signal handler each. Block N
// of the file must be filled with N. Exits with 0 if each block has been read whole, and just once.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <span>
#include <thread>

namespace {

using Block = std::array<uint64_t, 4096>;

int file = -1;
std::span<std::atomic<int>> times_read;

bool read_block() {
  Block block{};
  const ssize_t count = ::read(file, block.data(), sizeof block);
  if (count == 0) return false;
  if (count != sizeof block || block[0] >= times_read.size() ||
      std::ranges::count(block, block[0]) != std::ssize(block))
    ::_exit(1);
  ++times_read[block[0]];
  return true;
}

void read_on() {
  while (read_block()) continue;
}

}  // namespace

int main(int argc, char** argv) {
  file = argc == 2 ? ::open(argv[1], O_RDONLY) : -1;
  if (file < 0) return 2;
  const size_t blocks = ::lseek(file, 0, SEEK_END) / sizeof(Block);
  ::lseek(file, 0, SEEK_SET);
  void* const shared =
      ::mmap(nullptr, blocks * sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  times_read = {static_cast<std::atomic<int>*>(shared), blocks};
  struct sigaction on_timer{};
  on_timer.sa_flags = SA_RESTART;
  on_timer.sa_handler = [](int) {
    const int before = errno;
    read_block();
    errno = before;
  };
  ::sigaction(SIGALRM, &on_timer, nullptr);
  const pid_t child = ::fork();
  const itimerval often{{0, 200}, {0, 200}};
  ::setitimer(ITIMER_REAL, &often, nullptr);
  std::thread other(read_on);
  read_on();
  other.join();
  const itimerval never{};
  ::setitimer(ITIMER_REAL, &never, nullptr);
  if (child == 0) return 0;
  int status = 1;
  ::waitpid(child, &status, 0);
  return status == 0 && std::ranges::all_of(times_read, [](const auto& times) { return times == 1; }) ? 0 : 1;
}
