#include "fs/drain/tree/publish_log.hpp"

#include "meta/kv/tables.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kStepsInBatch = 1024;

StoredStep to_stored_step(const Step& step) {
  StoredStep stored;
  stored.set_kind(std::to_underlying(step.kind));
  *stored.mutable_entry() = step.entry;
  *stored.mutable_layout() = step.layout.to_stored();
  if (step.replaced) stored.set_replaced(raw(*step.replaced));
  stored.set_background(step.background);
  stored.set_source(raw(step.source));
  stored.set_appends(step.appends);
  return stored;
}

Batch rows_for(const Plan& burst, size_t first) {
  Batch batch;
  for (size_t index = first; index < std::min(burst.steps.size(), first + kStepsInBatch); ++index)
    put_row(batch, row_key(table::kStep, index), to_stored_step(burst.steps[index]));
  return batch;
}

Step load_step(const StoredStep& stored) {
  return {.kind = static_cast<Step::Kind>(stored.kind()),
          .entry = stored.entry(),
          .layout = Layout(stored.layout()),
          .replaced = stored.has_replaced() ? std::optional(FileId{stored.replaced()}) : std::nullopt,
          .background = stored.background(),
          .source = FileId{stored.source()},
          .appends = stored.appends()};
}

}  // namespace

std::optional<Plan> PublishLog::load() {
  const Database& rows = journal_.database();
  position_ = parse_row<Position>(rows.get(row_key(table::kPosition, 0)).value_or(""));
  const auto header = rows.get(row_key(table::kBurst, 0));
  const auto stored = parse_row<StoredBurst>(header.value_or(""));
  steps_ = stored.steps();
  if (!header) return std::nullopt;
  Plan burst;
  rows.scan({table::kStep}, {}, [&](std::string_view, std::string_view value) {
    if (burst.steps.size() < steps_) burst.steps.push_back(load_step(parse_row<StoredStep>(value)));
    return burst.steps.size() < steps_;
  });
  burst.consumed.assign(stored.consumed().begin(), stored.consumed().end());
  for (const auto& [id, time] : stored.directory_times()) burst.directory_times[FileId{id}] = time;
  return burst;
}

Async<> PublishLog::store_early_steps(const Plan& burst) {
  for (size_t first = 0; first + kStepsInBatch <= burst.steps.size(); first += kStepsInBatch) {
    CO_TRY(journal_.write(rows_for(burst, first)));
    CO_TRY(co_await replication_.flush(false));
  }
  co_return Result<>{};
}

Result<> PublishLog::begin(const Plan& burst) {
  Batch batch = rows_for(burst, burst.steps.size() - burst.steps.size() % kStepsInBatch);
  StoredBurst stored;
  stored.set_steps(steps_ = burst.steps.size());
  stored.mutable_consumed()->Add(burst.consumed.begin(), burst.consumed.end());
  for (const auto& [id, time] : burst.directory_times) (*stored.mutable_directory_times())[raw(id)] = time;
  put_row(batch, row_key(table::kBurst, 0), stored);
  position_.Clear();
  secured_puts_.reset();
  return write_position(std::move(batch));
}

Async<> PublishLog::secure_for(const Step& step, const DentryKey& place) {
  // A put is done if its upload has taken the name, whatever has happened to other names since.
  const bool is_plain_put = step.kind == Step::Kind::kPut && !step.replaced && !step.entry.linked();
  if (!is_plain_put || !secured_puts_ || secured_puts_->contains(place)) CO_TRY(co_await secure());
  if (is_plain_put) (secured_puts_ ? *secured_puts_ : secured_puts_.emplace()).insert(place);
  co_return Result<>{};
}

Async<> PublishLog::secure() {
  secured_puts_.reset();
  co_return co_await replication_.flush(true);
}

std::optional<PublishLog::StepIntent> PublishLog::recall(uint64_t key) const {
  const auto intent = position_.intents().find(key);
  return intent == position_.intents().end() ? std::nullopt : std::optional(intent->second);
}

Async<> PublishLog::remember(uint64_t key, StepIntent intent) {
  intent.set_time(file_time_now());
  (*position_.mutable_intents())[key] = std::move(intent);
  // The copy of a huge tree. If this node ends just then, the next finds a conflict.
  if (position_.ByteSizeLong() < kLargestMessage / 4) CO_TRY(write_position({}));
  co_return co_await secure();
}

Async<> PublishLog::begin_giving_up() {
  position_.set_giving_up(true);
  co_return co_await go_back_to(position_.done());
}

void PublishLog::note_absent(std::optional<Entry> published) {
  if (!published) return;
  published->set_removed(true);
  Journal::put_published(outcome_, *published);
}

void PublishLog::finish_steps(size_t count) {
  INVARIANT(position_.done() + count <= steps_ + 1);
  position_.set_done(position_.done() + count);
  position_.clear_intents();
  add_rows(uncommitted_, std::exchange(outcome_, {}));
}

Async<> PublishLog::go_back_to(size_t step) {
  INVARIANT(step <= position_.done());
  position_.set_done(step);
  position_.clear_intents();
  CO_TRY(write_position({}));
  co_return co_await secure();
}

Result<> PublishLog::write_position(Batch batch) {
  add_rows(batch, std::exchange(uncommitted_, {}));
  put_row(batch, row_key(table::kPosition, 0), position_);
  return journal_.write(std::move(batch));  // The error is sticky.
}

Batch PublishLog::erasure() {
  Batch batch;
  for (size_t index = 0; index < steps_; ++index) erase_row(batch, row_key(table::kStep, index));
  erase_row(batch, row_key(table::kBurst, 0));
  erase_row(batch, row_key(table::kPosition, 0));
  position_.Clear();
  return batch;
}

}  // namespace cistern::fs
