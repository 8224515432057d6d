#include "daemon/coordination/stream_budget.hpp"

#include <numeric>

#include "daemon/lists/list_text.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {
namespace {

// Below its first point, a curve is taken to be a line from zero.
std::map<uint64_t, double> choices_of(const DrainRequest& job) {
  std::map<uint64_t, double> choices = job.curve;
  const auto [fewest, speed] = *job.curve.begin();
  for (uint64_t streams = 1; streams < fewest; streams *= 2)
    choices[streams] = speed * static_cast<double>(streams) / static_cast<double>(fewest);
  return choices;
}

std::vector<uint64_t> solve_knapsack(std::span<const DrainRequest> jobs, uint64_t budget) {
  // For each number of streams: the highest speed of the jobs so far, and what each job has then taken.
  std::vector<double> best(budget + 1, 0);
  std::vector<std::vector<uint16_t>> taken;
  for (const DrainRequest& job : jobs) {
    std::vector<double> next(budget + 1, -std::numeric_limits<double>::infinity());
    std::vector<uint16_t>& own = taken.emplace_back(budget + 1);
    for (const auto& [streams, speed] : choices_of(job)) {
      for (uint64_t total = streams; total <= budget; ++total) {
        if (best[total - streams] + speed <= next[total]) continue;
        next[total] = best[total - streams] + speed;
        own[total] = streams;
      }
    }
    best = std::move(next);
  }
  std::vector<uint64_t> streams(jobs.size());
  for (size_t job = jobs.size(); job-- > 0; budget -= streams[job]) streams[job] = taken[job][budget];
  return streams;
}

}  // namespace

Result<uint64_t> parse_stream_budget(std::string text) {
  LET(text, decode_list_text(std::move(text)));
  std::vector<uint64_t> numbers;
  for (const std::string& line : split(text, "\r\n")) {
    for (const std::string& word : split(line.substr(0, line.find('#')), " \t=:,;\"'")) {
      if (const auto number = to_number(word)) numbers.push_back(*number);
    }
  }
  if (numbers.size() == 1 && numbers.front() >= 1 && numbers.front() <= kMaxStreamBudget)
    return numbers.front();
  return fail(EINVAL, "it must hold one whole number, from 1 to {}", kMaxStreamBudget);
}

std::vector<uint64_t> divide_streams(std::span<const DrainRequest> jobs, uint64_t budget) {
  std::vector<uint64_t> streams(jobs.size(), 1);
  if (jobs.size() >= budget) return streams;
  const bool has_curves =
      std::ranges::all_of(jobs, [](const DrainRequest& job) { return job.curve.size() > 1; });
  if (has_curves) streams = solve_knapsack(jobs, budget);
  for (uint64_t left = budget - std::reduce(streams.begin(), streams.end()), before = 0;
       std::exchange(before, left) != left;) {
    for (size_t job = 0; job < jobs.size() && left > 0; ++job) {
      // Beyond its curve's end, a job may find that more are faster.
      if (streams[job] >= jobs[job].streams || (has_curves && streams[job] < jobs[job].curve.rbegin()->first))
        continue;
      ++streams[job];
      --left;
    }
  }
  return streams;
}

}  // namespace cistern::daemon
