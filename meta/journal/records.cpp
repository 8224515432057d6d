#include "meta/journal/records.hpp"

namespace cistern::meta {

std::optional<Record> Records::find(Seq seq) const {
  const auto found = packed_.find(seq);
  return found == packed_.end() ? std::nullopt : std::optional(unpack(*found));
}

Records Records::select(const std::function<bool(const Outline&)>& wanted) const {
  Records selected;
  for (const auto& item : packed_) {
    if (wanted(item.second.outline)) selected.packed_.insert(selected.packed_.end(), item);
  }
  return selected;
}

Records Records::select(std::span<const Seq> numbers) const {
  Records selected;
  for (const Seq seq : numbers) {
    if (const auto found = packed_.find(seq); found != packed_.end())
      selected.packed_.insert(selected.packed_.end(), *found);
  }
  return selected;
}

Records Records::of_file(FileId file) const {
  return select([&](const Outline& record) { return record.file == file; });
}

std::optional<Seq> Records::first_where(const std::function<bool(const Outline&)>& wanted) const {
  for (const auto& [seq, packed] : packed_) {
    if (wanted(packed.outline)) return seq;
  }
  return std::nullopt;
}

void Records::put(const Record& record) {
  const Outline outline{file_of(record.entry()), is_directory(record.entry()), record.kind() == Record::WRITE,
                        is_unconfirmed(record)};
  packed_.insert_or_assign(packed_.end(), record.seq(), Packed{record.SerializeAsString(), outline});
}

}  // namespace cistern::meta
