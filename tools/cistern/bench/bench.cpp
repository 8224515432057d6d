#include <fmt/ranges.h>

#include "daemon/options/arguments.hpp"
#include "daemon/status/progress.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"
#include "tools/cistern/bench/latency.hpp"
#include "tools/cistern/bench/training.hpp"
#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20U;
constexpr uint64_t kSmallestDataset = 16 * kMiB;
constexpr uint64_t kLargestDataset = uint64_t{1} << 40U;
constexpr std::array kReadSizes{kMiB, 10 * kMiB, 100 * kMiB};
constexpr uint64_t kMaxReaders = 256;
constexpr uint64_t kCheckpoint = 176 * kMiB;

struct BenchOptions {
  std::string directory;
  std::vector<std::string> only;
  uint64_t size = 1024 * kMiB;
  bench::Limits limits{250, 10};
  uint64_t epochs = 3;
  double speed = 1;
  bool syncs = false;
  bool keeps = false;
  bool as_json = false;

  [[nodiscard]] bool wants(std::string_view name) const {
    return only.empty() || std::ranges::count(only, name) > 0;
  }
};

// Runs the experiments. People see each result as it comes.
class Bench {
 public:
  Bench(const BenchOptions& options, const bench::Workspace& workspace)
      : options_(options), workspace_(workspace) {}

  Result<> run() {
    if (options_.wants("read")) TRY(read());
    if (options_.wants("checkpoint")) TRY(checkpoint());
    for (const bench::Shape& shape : bench::kShapes) {
      if (options_.wants(shape.name)) TRY(train(shape.fitted_to(options_.size)));
    }
    if (options_.as_json) fmt::print("{}", to_line(results_));
    return {};
  }

 private:
  Result<> read() {
    for (const uint64_t bytes : kReadSizes) {
      if (bytes > options_.size) continue;
      const uint64_t count = std::max<uint64_t>(options_.size / kReadSizes.size() / bytes, 1);
      LET(bench::Paths files, prepare("read", std::min(count, options_.limits.repeats), bytes));
      LET(const bench::Timings timings, bench::time_reads(std::move(files), options_.limits));
      report("read", bytes, timings);
    }
    return {};
  }

  Result<> checkpoint() {
    const uint64_t bytes = std::min(kCheckpoint, options_.size / 2);
    progress_.show_activity("checkpoint: measuring");
    LET(const bench::Timings timings,
        bench::time_checkpoints(workspace_, bytes, options_.syncs, options_.limits));
    report("checkpoint", bytes, timings);
    return {};
  }

  Result<> train(bench::Shape shape) {
    shape.batch_seconds /= options_.speed;
    shape.readers = std::min(kMaxReaders, shape.readers * static_cast<uint64_t>(std::ceil(options_.speed)));
    LET(const bench::Paths files,
        prepare(shape.name, options_.size / shape.file_bytes(), shape.file_bytes()));
    std::vector<double> utilisations;
    std::vector<std::string> percentages;
    while (utilisations.size() < options_.epochs) {
      progress_.show_activity(
          fmt::format("{}: epoch {} of {}", shape.name, utilisations.size() + 1, options_.epochs));
      LET(const double utilisation, bench::train_one_epoch(shape, files));
      utilisations.push_back(utilisation);
      percentages.push_back(fmt::format("{:.1f}%", 100 * utilisation));
    }
    const auto needed = static_cast<uint64_t>(shape.needed_bytes_per_second());
    conclude_row({{"experiment", shape.name},
                  {"file_bytes", shape.file_bytes()},
                  {"files", files.size()},
                  {"step_seconds", shape.batch_seconds},
                  {"needed_bytes_per_second", needed},
                  {"utilisation", utilisations}},
                 fmt::format("needs {}/s; accelerator busy, by epoch: {}", format_size(needed),
                             fmt::join(percentages, " ")));
    return {};
  }

  Result<bench::Paths> prepare(std::string_view experiment, uint64_t files, uint64_t file_bytes) {
    progress_.show_activity(fmt::format("{}: preparing {}", experiment, format_size(files * file_bytes)));
    LET(bench::Paths paths, workspace_.dataset(files, file_bytes));
    progress_.show_activity(fmt::format("{}: measuring", experiment));
    return paths;
  }

  void report(std::string_view experiment, uint64_t bytes, const bench::Timings& timings) {
    const auto rate = static_cast<uint64_t>(static_cast<double>(bytes) / timings.mean);
    conclude_row(
        {{"experiment", experiment},
         {"file_bytes", bytes},
         {"count", timings.count},
         {"mean_seconds", timings.mean},
         {"spread_seconds", timings.spread},
         {"p99_seconds", timings.p99},
         {"bytes_per_second", rate}},
        fmt::format("mean {:.2f} ms, spread {:.2f} ms, p99 {:.2f} ms over {}; {}/s", 1e3 * timings.mean,
                    1e3 * timings.spread, 1e3 * timings.p99, timings.count, format_size(rate)));
  }

  void conclude_row(Json row, const std::string& text) {
    workspace_.clear();
    progress_.wipe();
    if (!options_.as_json) {
      fmt::print("{:<10} {:>9} files  {}\n", row.value("experiment", ""),
                 format_size(row.value("file_bytes", uint64_t{0})), text);
      std::fflush(stdout);
    }
    results_.push_back(std::move(row));
  }

  const BenchOptions& options_;
  const bench::Workspace& workspace_;
  ProgressBar progress_;
  Json results_ = Json::array();
};

Outcome run_bench(const BenchOptions& options) {
  const auto workspace = bench::Workspace::make(options.directory, options.keeps);
  const auto done = workspace ? Bench(options, *workspace).run() : Failure(workspace.error());
  return done ? Outcome{} : Outcome{kFailed, done.error().text()};
}

Result<uint64_t> parse_dataset_size(const std::string& text) {
  LET(const uint64_t size, parse_size(text));
  if (size >= kSmallestDataset && size <= kLargestDataset) return size;
  return fail(EINVAL, "give from {} to {}, not {}", format_size(kSmallestDataset),
              format_size(kLargestDataset), format_size(size));
}

Result<double> check_speed(double speed) {
  if (speed >= 0.001 && speed <= 1000) return speed;
  return fail(EINVAL, "give from 0.001 to 1000");
}

}  // namespace

Command add_bench(CLI::App& app) {
  const auto options = std::make_shared<BenchOptions>();
  CLI::App* const parser =
      app.add_subcommand("bench", "Time reads, checkpoints and emulated training in any directory");
  parser->footer(
      "cistern bench /lustre/project --keep\n"
      "cistern run --in-place /lustre/project -- cistern bench /lustre/project --keep\n"
      "cistern bench /tmp/data --only resnet50 --speed 8 --size 20G");
  parser->add_option("DIR", options->directory, "Where it makes a folder, and removes it afterwards")
      ->required()
      ->type_name("");
  std::vector<std::string> experiments{"read", "checkpoint"};
  for (const bench::Shape& shape : bench::kShapes) experiments.emplace_back(shape.name);
  parser->add_option("--only", options->only, "Run only this; repeat it for several")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(CLI::IsMember(experiments, CLI::ignore_case).description(""))
      ->type_name(fmt::format("{}", fmt::join(experiments, "|")));
  parser
      ->add_option_function<std::string>(
          "--size",
          [=](const std::string& text) { options->size = valid("--size", parse_dataset_size(text)); },
          "The most data for each experiment (default: 1G)")
      ->type_name("SIZE");
  parser
      ->add_option("--repeats", options->limits.repeats, "Reads of each size, and checkpoints (default: 250)")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("N");
  parser
      ->add_option_function<std::string>(
          "--time",
          [=](const std::string& text) { options->limits.seconds = valid("--time", parse_duration(text)); },
          "Stop repeating one after this long (default: 10s)")
      ->type_name("TIME");
  parser->add_flag("--fsync", options->syncs, "Sync each checkpoint before closing it");
  parser->add_option("--epochs", options->epochs, "Of each training (default: 3)")
      ->check(CLI::Range(1, 1000).description(""))
      ->type_name("N");
  parser
      ->add_option_function<double>(
          "--speed", [=](double speed) { options->speed = valid("--speed", check_speed(speed)); },
          "Train as fast as this many H100s, with their readers, such as 8 or 0.1 (default: 1)")
      ->type_name("N");
  parser->add_flag("--keep", options->keeps,
                   "Leave the datasets in DIR/cistern-bench, and read those that are there, so that a mount "
                   "starts cold");
  parser->add_flag("--json", options->as_json, "Print one line of JSON");
  return {parser, [=] { return conclude(run_bench(*options)); }};
}

}  // namespace cistern::cli
