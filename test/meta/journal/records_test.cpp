#include "meta/journal/records.hpp"

#include <random>

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

std::vector<Seq> numbers_of(const Records& records, const std::function<bool(const Record&)>& wanted = {}) {
  std::vector<Seq> numbers;
  for (const Record& record : records.all()) {
    if (!wanted || wanted(record)) numbers.push_back(record.seq());
  }
  return numbers;
}

}  // namespace

TEST_CASE("records are found by file and trait as a look at each would find them") {
  using enum Records::Trait;
  std::mt19937 chance(GENERATE(1, 2, 3));
  Records records;
  for (int change = 0; change < 200; ++change) {
    Record record;
    record.set_seq(1 + chance() % 20);
    record.set_kind(static_cast<Record::Kind>(chance() % Record::Kind_ARRAYSIZE));
    record.set_confirmed(chance() % 2 == 0);
    record.set_background(chance() % 4 == 0);
    record.mutable_entry()->set_id(1 + chance() % 5);
    record.mutable_entry()->set_mode(chance() % 4 == 0 ? S_IFDIR : S_IFREG);
    records.put(record);
    if (chance() % 3 == 0) records.erase(1 + chance() % 20);

    const FileId file{1 + chance() % 5};
    const auto is_of_file = [&](const Record& one) { return file_of(one.entry()) == file; };
    REQUIRE(numbers_of(records.of_file(file)) == numbers_of(records, is_of_file));
    REQUIRE(std::ranges::equal(records.outlines(), records.all(), [](const auto& outline, const Record& one) {
      return std::tuple(outline.seq, outline.file, outline.kind, outline.confirmed, outline.background) ==
             std::tuple(one.seq(), file_of(one.entry()), one.kind(), one.confirmed(), one.background());
    }));
    REQUIRE(numbers_of(records.unconfirmed()) == numbers_of(records, is_unconfirmed));
    REQUIRE(std::vector(records.with(kBackground).begin(), records.with(kBackground).end()) ==
            numbers_of(records, &Record::background));
    REQUIRE(numbers_of(records.select({file}, {kOfDirectory, kOtherChange})) ==
            numbers_of(records, [&](const Record& one) {
              return is_of_file(one) || is_directory(one.entry()) ||
                     (one.kind() != Record::MAKE && one.kind() != Record::WRITE);
            }));
  }
}

}  // namespace cistern::meta
