#include "meta/journal/records.hpp"

#include "meta/model/layout.hpp"

namespace cistern::meta {

std::optional<Record> Records::find(Seq seq) const {
  const auto found = packed_.find(seq);
  return found == packed_.end() ? std::nullopt : std::optional(unpack(*found));
}

Records Records::select(std::span<const Seq> numbers) const {
  Records selected;
  for (const Seq seq : numbers) {
    if (const auto found = packed_.find(seq); found != packed_.end()) selected.insert(found->second);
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
  for (const Outline& record : outlines()) {
    if (record.kind != Record::WRITE) return record.seq;
  }
  return std::nullopt;
}

const Records::Outline& Records::put(const Record& record) {
  Packed packed{.bytes = record.SerializeAsString(),
                .outline = {.seq = record.seq(),
                            .id = id_of(record.entry()),
                            .file = file_of(record.entry()),
                            .loser = FileId{record.loser()},
                            .bytes = stored_bytes(record.patch()),
                            .origin = record.origin(),
                            .kind = record.kind(),
                            .confirmed = record.confirmed(),
                            .flushed = record.flushed(),
                            .background = record.background(),
                            .orphaned = record.orphaned(),
                            .linked = record.entry().linked(),
                            .removed = record.entry().removed()}};
  const auto has = [&](Trait trait) -> bool& { return packed.traits.at(std::to_underlying(trait)); };
  has(Trait::kOfDirectory) = is_directory(record.entry());
  has(Trait::kUnconfirmed) = is_unconfirmed(record);
  has(Trait::kBackground) = record.background();
  has(Trait::kOtherChange) = record.kind() != Record::WRITE && record.kind() != Record::MAKE;
  return insert(std::move(packed));
}

const Records::Outline& Records::insert(Packed packed) {
  const Seq seq = packed.outline.seq;
  Packed& place = packed_.try_emplace(packed_.end(), seq, Packed{.outline = packed.outline})->second;
  if (place.outline.file != packed.outline.file) by_file_.erase({place.outline.file, seq});
  by_file_.emplace(packed.outline.file, seq);
  for (size_t trait = 0; trait < kTraits; ++trait) {
    if (packed.traits.at(trait)) {
      by_trait_.at(trait).insert(seq);
    } else {
      by_trait_.at(trait).erase(seq);
    }
  }
  place = std::move(packed);
  return place.outline;
}

std::optional<Records::Outline> Records::erase(Seq seq) {
  const auto erased = packed_.extract(seq);
  if (!erased) return std::nullopt;
  by_file_.erase({erased.mapped().outline.file, seq});
  for (std::set<Seq>& numbers : by_trait_) numbers.erase(seq);
  return erased.mapped().outline;
}

}  // namespace cistern::meta
