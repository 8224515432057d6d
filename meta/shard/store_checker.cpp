#include "meta/shard/store_checker.hpp"

#include "meta/shard/difference.hpp"

namespace cistern::meta {
namespace {

// How long a caller waits for a check that it did not ask for. What that finds later is recalled.
constexpr Duration kCheckTimeout = 100ms;
// A hung store must leave threads for reading.
constexpr size_t kMaxChecks = 8;
constexpr size_t kSweepEntries = 1024;

void announce(Apply& changes, const Entry& entry, uint64_t displaced) {
  Effect& effect = *changes.add_effects();
  *effect.mutable_entry() = entry;
  effect.set_displaced(displaced);
  effect.set_in_kernels(true);
  effect.set_outside(true);
}

}  // namespace

StoreChecker::StoreChecker(Cluster& cluster, ShardTable& rows, HomeDirectories& directories,
                           ListingSource& source)
    : cluster_(cluster), rows_(rows), directories_(directories), source_(source) {
  cluster.rpc().serve(this, &StoreChecker::on_recheck);
}

// `found` is marked removed if the store has nothing under that name.
void StoreChecker::compare(Findings& findings, Entry found, bool again, bool forced) const {
  if (!found.removed()) rows_.identify(found);
  auto row = rows_.at(dentry_of(found));
  if (row && row->seq() != 0) {
    const bool differs = row->removed() != found.removed() || (!found.removed() && !looks_like(found, *row));
    if ((again || directories_.at(parent_of(found)).inherited) && (differs || forced))
      *findings.suspects.add_entries() = *row;
    row->set_checked(found.checked());
    return ShardTable::put(findings.rows, *row);
  }
  // The job may have changed it by another name, and that would hide whatever is found here.
  if (row && again && row->linked() && !found.removed()) {
    Entry shown = *row;
    rows_.bring_up_to_date(shown);
    if (shown.seq() != 0 && (forced || !looks_like(found, shown))) *findings.suspects.add_entries() = shown;
  }
  if (row && row->checked() >= found.checked()) return;
  if (!row || row->removed()) {
    if (found.removed()) return;
    if (again) announce(findings.changes, found, 0);
    return ShardTable::put(findings.rows, found);
  }

  const Difference difference = succeed(*row, found);
  if (difference != Difference::kNone)
    announce(findings.changes, found, difference == Difference::kReplaced ? row->id() : 0);
  ShardTable::put(findings.rows, found);
}

Async<> StoreChecker::conclude(const AncestorChain& chain, Findings findings) {
  CO_TRY(rows_.write(findings.rows));
  CO_TRY(co_await directories_.recall(findings.changes));
  if (findings.suspects.entries().empty()) co_return Result<>{};
  *findings.suspects.mutable_directory() = chain;
  CO_LET(const ForgetNames pruned, co_await cluster_.call_sequencer<ForgetNames>(findings.suspects));
  if (pruned.names().empty()) co_return Result<>{};
  CO_TRY(rows_.forget(pruned));
  for (const Entry& name : pruned.names()) CO_TRY(co_await check_name(chain, name.name(), false));
  co_return Result<>{};
}

Async<> StoreChecker::list(const AncestorChain& chain, bool again, bool forced, std::optional<size_t> most) {
  HomeDirectory& directory = directories_.at(directory_of(chain));
  const Instant began = Clock::now();
  const FileTime listed = file_time_now();
  Result<> concluded;
  const ListingSource::Take take = [&](std::vector<Entry> entries) -> Task<> {
    Findings findings;
    for (Entry& entry : entries) compare(findings, std::move(entry), again, forced);
    auto outcome = co_await conclude(chain, std::move(findings));
    if (concluded) concluded = std::move(outcome);
  };
  CO_LET(const Entry itself, co_await source_.list(chain, forced, most, take));
  CO_TRY(concluded);
  if (again || directory.inherited || directory.exceeds > 0)
    CO_TRY(co_await check_unlisted_names(chain, listed, forced));
  directory.listed_ctime = itself.unsettled() ? 0 : itself.ctime();
  // A listing from an earlier job is due sooner.
  const Duration age = std::max<FileTime>(0, listed - itself.checked()) * 1ns;
  // A huge directory that keeps changing must not keep the store busy.
  directory.next_check =
      Clock::now() + std::max(directories_.interval() - age, again ? 10 * (Clock::now() - began) : 0s);
  co_return Result<>{};
}

Async<> StoreChecker::check_unlisted_names(const AncestorChain& chain, FileTime listed, bool forced) {
  for (std::string from;; co_await cluster_.loop().sleep({})) {
    const Page page = rows_.page(directory_of(chain), from, kSweepEntries);
    Findings findings;
    for (const Entry& row : page.entries()) {
      if (row.checked() >= listed) continue;
      if (row.seq() != 0) *findings.suspects.add_entries() = row;
      if (row.seq() == 0) CO_TRY(co_await check_name(chain, row.name(), forced));
    }
    CO_TRY(co_await conclude(chain, std::move(findings)));
    if (page.reaches_end()) co_return Result<>{};
    from = page.entries().rbegin()->name() + '\0';
  }
}

Async<Entry> StoreChecker::ask_store(const AncestorChain& chain, const std::string& name) {
  const auto asked = asked_store_.insert(Clock::now());
  auto found = co_await source_.find(chain, name);
  asked_store_.erase(asked);
  co_return found;
}

Async<> StoreChecker::check_directory(AncestorChain chain, bool forced) {
  HomeDirectory& directory = directories_.at(directory_of(chain));
  const std::string itself = ".";
  const auto found = co_await ask_store(chain, itself);
  Result<> checked = found ? Result<>{} : Failure(found.error());
  const bool has_changed = found && found->ctime() != directory.listed_ctime;
  if (found && (forced || (has_changed && directory.state == HomeDirectory::State::kListed))) {
    checked = co_await list(chain, true, forced);
  } else if (has_changed) {
    checked = co_await check_unlisted_names(chain, found->checked(), false);
    if (checked && !found->unsettled()) directory.listed_ctime = found->ctime();
  }
  directory.next_check = std::max(directory.next_check, Clock::now() + directories_.interval());
  // It has yet to drain, or has gone, which its parent's home will find.
  co_return failed_with(checked, ESTALE) ? Result<>{} : checked;
}

Async<> StoreChecker::check_name(AncestorChain chain, std::string name, bool forced) {
  Entry absent;
  move_to(absent, {directory_of(chain), name});
  absent.set_checked(file_time_now());
  absent.set_removed(true);
  const auto found = co_await ask_store(chain, name);
  Findings findings;
  if (found || failed_with(found, ENOENT)) {
    compare(findings, found.value_or(absent), true, forced);
    co_return co_await conclude(chain, std::move(findings));
  }
  // Asking again at once would fare no better.
  if (auto row = rows_.at(dentry_of(absent))) {
    row->set_checked(absent.checked());
    ShardTable::put(findings.rows, *row);
  }
  CO_TRY(rows_.write(findings.rows));
  co_return failed_with(found, ESTALE) ? Result<>{} : Failure(found.error());
}

Task<> StoreChecker::briefly(DentryKey place, std::function<Async<>()> check) {
  const Instant now = Clock::now();
  const bool slow = !asked_store_.empty() && now - *asked_store_.begin() > kCheckTimeout;
  if (!checking_.contains(place)) {
    if (slow && checking_.size() >= kMaxChecks) co_return;
    checking_[place] = now;
    cluster_.loop().spawn([this, place, check = std::move(check)]() -> Task<> {
      std::ignore = co_await check();
      checking_.erase(place);
      directories_.progressed().notify_all();
    });
  }
  if (slow) co_return;
  const Duration timeout = checking_.at(place) + kCheckTimeout - now;
  co_await directories_.progressed().wait_until([&] { return !checking_.contains(place); }, timeout);
}

Task<> StoreChecker::check_if_due(const AncestorChain& chain) {
  const HomeDirectory& directory = directories_.at(directory_of(chain));
  const bool is_known_in_part = directory.state == HomeDirectory::State::kUnlisted && directory.exceeds > 0;
  if ((directory.state != HomeDirectory::State::kListed && !is_known_in_part) ||
      directory.next_check > Clock::now())
    co_return;
  const DentryKey place{directory_of(chain), {}};
  const std::function<Async<>()> check = [this, chain] { return check_directory(chain, false); };
  co_await briefly(place, check);
}

Async<Rechecked> StoreChecker::on_recheck(const Recheck& request) {
  const AncestorChain& chain = request.directory();
  const DentryKey place{directory_of(chain), request.name()};
  CO_TRY(co_await directories_.inherit(place.first));
  if (request.has_name() || request.forced()) CO_TRY(co_await directories_.catch_up(place.first));
  HomeDirectory& directory = directories_.at(place.first);
  Rechecked reply;
  if (request.has_name()) {
    auto row = rows_.at(place);
    if (request.forced() || (!row && !made_by_job(place.first))) {
      CO_TRY(co_await check_name(chain, request.name(), request.forced()));
    } else if (row && (file_time_now() - row->checked()) * 1ns > directories_.interval() / 2) {
      const std::function<Async<>()> check = [this, chain, place] {
        return check_name(chain, place.second, false);
      };
      co_await briefly(place, check);
    }
    directories_.holders().add_reader(place.first, Rank{request.reader()});
    row = rows_.at(place);
    if (row && !row->removed()) *reply.mutable_entry() = std::move(*row);
  } else if (request.forced()) {
    co_await directories_.progressed().wait_until(
        [&] { return directory.state != HomeDirectory::State::kListing; });
    // After a change of members, nodes may know it from its earlier home.
    reply.set_unseen(directory.state == HomeDirectory::State::kUnlisted &&
                     !directories_.holders().has_readers(place.first) && !cluster_.members_have_changed());
    if (!reply.unseen()) CO_TRY(co_await check_directory(chain, true));
  } else {
    co_await check_if_due(chain);
  }
  if (!directories_.serves(place.first) || directory.history != HomeDirectory::History::kKnown)
    co_return fail(ErrorKind::kWrongNode);
  reply.set_lease_ms(directories_.lease_ms(directory));
  co_return reply;
}

// This also serves a directory that may be searched but not read.
Async<> StoreChecker::look_up(const AncestorChain& chain, const std::string& name) {
  const auto row = rows_.at({directory_of(chain), name});
  if (row && !row->removed()) co_return Result<>{};
  // No listing will tell that it is back.
  if (row) co_return co_await check_name(chain, name, false);
  auto entry = co_await source_.find(chain, name);
  if (failed_with(entry, ENOENT)) co_return Result<>{};
  if (!entry) co_return Failure(entry.error());
  Findings findings;
  compare(findings, std::move(*entry), false, false);
  co_return co_await conclude(chain, std::move(findings));
}

}  // namespace cistern::meta
