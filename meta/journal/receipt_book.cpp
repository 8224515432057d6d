#include "meta/journal/receipt_book.hpp"

#include <algorithm>

#include "meta/kv/ledger_tables.hpp"

namespace cistern {
namespace {

Entry outline_of(const Entry& entry) {
  Entry outline;
  outline.set_id(entry.id());
  outline.set_link(entry.link());
  move_to(outline, place_of(entry));
  return outline;
}

bool same_sender(const Ticket& one, const Ticket& other) {
  return one.cache() == other.cache() && one.start() == other.start();
}

}  // namespace

void ReceiptBook::load() {
  by_origin_.clear();
  ledger_.database().scan({table::kReceipts}, {}, [&](std::string_view key, std::string_view value) {
    by_origin_[row_number(key)] = parse_row<Receipts>(value);
    return true;
  });
}

std::optional<ReceiptBook::Answer> ReceiptBook::answer_to(const Change& change) const {
  const Ticket& ticket = change.ticket();
  const auto book = by_origin_.find(change.origin());
  if (!change.has_ticket() || book == by_origin_.end() || !same_sender(book->second.latest(), ticket))
    return std::nullopt;
  if (ticket.number() < book->second.latest().oldest()) return Answer{fail(EALREADY)};
  const auto& receipts = book->second.receipts();
  const auto receipt = std::ranges::find(receipts, ticket.number(), &Receipts::Receipt::number);
  return receipt == receipts.end() ? std::nullopt : std::optional(answer_of(*receipt));
}

Batch ReceiptBook::note(const Change& change, const Result<Decision>& decision) {
  Batch batch;
  if (!change.has_ticket()) return batch;
  Receipts& book = by_origin_[change.origin()];
  if (!same_sender(book.latest(), change.ticket())) book.Clear();
  if (change.ticket().oldest() >= book.latest().oldest()) *book.mutable_latest() = change.ticket();
  auto& receipts = *book.mutable_receipts();
  const auto is_settled = [&](const Receipts::Receipt& old) { return old.number() < book.latest().oldest(); };
  receipts.erase(std::remove_if(receipts.begin(), receipts.end(), is_settled), receipts.end());

  Receipts::Receipt& receipt = *receipts.Add();
  receipt.set_number(change.ticket().number());
  if (!decision) receipt.set_error(decision.error().code);
  if (!decision) return batch;
  receipt.mutable_changed()->set_seq(decision->seq);
  for (const Entry& object : decision->objects)
    *receipt.mutable_changed()->add_objects() = outline_of(object);
  for (const Effect& effect : decision->effects) {
    Effect& noted = *receipt.add_effects();
    *noted.mutable_entry() = outline_of(effect.entry());
    noted.set_displaced(effect.displaced());
    noted.set_in_kernels(effect.in_kernels());
    noted.set_everywhere(effect.everywhere());
  }
  put_row(batch, row_key(table::kReceipts, change.origin()), book);
  return batch;
}

Entry ReceiptBook::present(const Entry& outline) const {
  Entry object = ledger_.object(id_of(outline)).value_or(outline);
  return object.linked() ? ledger_.completed(outline) : object;
}

ReceiptBook::Answer ReceiptBook::answer_of(const Receipts::Receipt& receipt) const {
  if (receipt.error() != 0) return {fail(receipt.error())};
  Answer answer{receipt.changed()};
  for (Entry& object : *answer.changed->mutable_objects()) object = present(object);
  for (Effect effect : receipt.effects()) {
    const Entry& outline = effect.entry();
    auto entry = effect.everywhere() ? ledger_.object(id_of(outline)) : ledger_.named(place_of(outline));
    if (!entry) continue;
    *effect.mutable_entry() = std::move(*entry);
    answer.effects.push_back(std::move(effect));
  }
  return answer;
}

std::vector<Effect> ReceiptBook::recent_effects() const {
  std::vector<Effect> effects;
  for (const auto& [origin, book] : by_origin_) {
    for (const Receipts::Receipt& receipt : book.receipts())
      std::ranges::move(answer_of(receipt).effects, std::back_inserter(effects));
  }
  return effects;
}

}  // namespace cistern
