#include "fs/ledger/ledger.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

RequestNote of_length(size_t length) {
  RequestNote note;
  note.set_request(std::string(length, static_cast<char>(length)));
  return note;
}

std::vector<size_t> lengths_in(Ledger& ledger) {
  std::vector<size_t> lengths;
  ledger.take<RequestNote>([&](const RequestNote& note, Ledger::Note) {
    CHECK(note.request() == of_length(note.request().size()).request());
    lengths.push_back(note.request().size());
  });
  return lengths;
}

TEST_CASE("a successor finds the notes that were not erased, oldest first") {
  const std::span memory = Ledger::map().value();
  Ledger first(memory);
  Ledger::Note replaced = first.add(of_length(1));
  for (const size_t length : {0, 49, 50, 100'000}) std::ignore = first.add(of_length(length)).release();
  std::ignore = first.add(of_length(2));
  replaced = first.add(of_length(3));
  std::ignore = replaced.release();

  Ledger second(memory);
  CHECK(second.predecessors() == 1);
  CHECK(lengths_in(second) == std::vector<size_t>{0, 49, 50, 100'000, 3});
  Ledger third(memory);
  CHECK(lengths_in(third).empty());
  ::munmap(memory.data(), memory.size());
}

TEST_CASE("a note that is being replaced when its process is killed is there in one version or both") {
  const std::span memory = Ledger::map().value();
  for (int round = 0; round < 20; ++round) {
    Ledger ledger(memory);
    Ledger::Note note = ledger.add(of_length(0));
    const pid_t writer = ::fork();
    if (writer == 0) {
      for (size_t length = 1;; ++length) note = ledger.add(of_length(length % 1000));
    }
    std::ignore = note.release();
    std::this_thread::sleep_for(std::chrono::microseconds(500 + 100 * round));
    ::kill(writer, SIGKILL);
    ::waitpid(writer, nullptr, 0);

    Ledger successor(memory);
    const std::vector<size_t> lengths = lengths_in(successor);
    CHECK((lengths.size() == 1 || (lengths.size() == 2 && lengths[1] == (lengths[0] + 1) % 1000)));
  }
  ::munmap(memory.data(), memory.size());
}

}  // namespace
}  // namespace cistern::fs
