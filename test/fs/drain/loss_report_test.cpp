#include "fs/drain/plan/loss_report.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

void add_version(Records& records, uint64_t file, Duration time) {
  const Seq seq = records.size() + 1;
  Record record;
  record.set_seq(seq);
  record.set_kind(Record::WRITE);
  record.set_confirmed(true);
  record.set_time(time / 1ns);
  record.mutable_entry()->set_id(file);
  record.mutable_patch()->set_kept(0);
  records.put(record);
}

TEST_CASE("a later version makes up for a lost one only if the drain can get that far") {
  Records records;
  add_version(records, 100, 0s);
  add_version(records, 101, 10s);
  add_version(records, 101, 20s);
  add_version(records, 102, 21s);
  std::map<FileId, Seq> staged;
  if (GENERATE(false, true)) staged[FileId{101}] = 3;

  CHECK(assess_losses(records, {2}, Epoch(), staged, std::nullopt, false).files.empty());
  // The fourth takes the third with it, since they are of one burst.
  CHECK(assess_losses(records, {2, 4}, Epoch(), staged, std::nullopt, false).safe_cut == 1);
}

}  // namespace
}  // namespace cistern::fs
