#include "meta/journal/records.hpp"

namespace cistern::meta {

std::optional<Record> Records::find(Seq seq) const {
  const auto found = packed_.find(seq);
  return found == packed_.end() ? std::nullopt : std::optional(unpack(*found));
}

Records Records::select(std::span<const Seq> numbers) const {
  Records selected;
  for (const Seq seq : numbers) {
    if (const auto found = packed_.find(seq); found != packed_.end()) selected.insert(seq, found->second);
  }
  return selected;
}

Records Records::select(const std::unordered_set<FileId>& files, std::initializer_list<Trait> traits) const {
  std::vector<Seq> numbers;
  for (const FileId file : files) {
    for (auto own = by_file_.lower_bound({file, 0}); own != by_file_.end() && own->first == file; ++own)
      numbers.push_back(own->second);
  }
  for (const Trait trait : traits) numbers.insert(numbers.end(), with(trait).begin(), with(trait).end());
  return select(numbers);
}

std::optional<Seq> Records::first_other_than_write() const {
  for (const auto& [seq, packed] : packed_) {
    if (!packed.is_write) return seq;
  }
  return std::nullopt;
}

void Records::put(const Record& record) {
  Packed packed{.bytes = record.SerializeAsString(),
                .file = file_of(record.entry()),
                .is_write = record.kind() == Record::WRITE};
  const auto has = [&](Trait trait) -> bool& { return packed.traits.at(std::to_underlying(trait)); };
  has(Trait::kOfDirectory) = is_directory(record.entry());
  has(Trait::kUnconfirmed) = is_unconfirmed(record);
  has(Trait::kBackground) = record.background();
  has(Trait::kOtherChange) = !packed.is_write && record.kind() != Record::MAKE;
  insert(record.seq(), std::move(packed));
}

void Records::insert(Seq seq, Packed packed) {
  Packed& place = packed_.try_emplace(packed_.end(), seq, Packed{.file = packed.file})->second;
  if (place.file != packed.file) by_file_.erase({place.file, seq});
  by_file_.emplace(packed.file, seq);
  for (size_t trait = 0; trait < kTraits; ++trait) {
    if (packed.traits.at(trait)) {
      by_trait_.at(trait).insert(seq);
    } else {
      by_trait_.at(trait).erase(seq);
    }
  }
  place = std::move(packed);
}

void Records::erase(Seq seq) {
  const auto erased = packed_.extract(seq);
  if (!erased) return;
  by_file_.erase({erased.mapped().file, seq});
  for (std::set<Seq>& numbers : by_trait_) numbers.erase(seq);
}

}  // namespace cistern::meta
