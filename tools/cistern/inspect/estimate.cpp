#include <cmath>

#include "daemon/options/arguments.hpp"
#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"
#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {
namespace {

struct Training {
  double parameters = 0;
  double bytes_per_parameter = 14;
  double interval = 0;
  double overlap = kUsualOverlap;
  uint32_t nodes = 1;
  std::optional<uint32_t> copies;
  bool as_json = false;
};

int estimate(const Training& training) {
  const uint32_t copies = training.copies.value_or(training.nodes > 1 ? 2 : 1);
  const double size = training.parameters * training.bytes_per_parameter;
  const double seconds = training.interval * training.overlap;
  if (training.parameters < 1e4)
    return conclude(
        {kWrongUsage,
         fmt::format("--parameters: that is too few for a model; did you mean {:g}B?", training.parameters)});
  if (training.nodes == 0) return conclude({kWrongUsage, "--nodes: give a number from 1"});
  if (copies == 0 || copies > training.nodes)
    return conclude({kWrongUsage, "--copies: give a number from 1 to that of --nodes"});
  if (seconds < 1e-3)
    return conclude({kWrongUsage, "--interval: that leaves the drain under a millisecond; write it as 30m"});
  if (std::max(size, size / seconds) >= 0x1p60)
    return conclude({kWrongUsage, "--parameters: sizes and rates end at 1 EiB; write 405 billion as 405B"});
  const auto whole = [](double bytes) { return static_cast<uint64_t>(std::llround(bytes)); };
  const double share = size / training.nodes;
  // Other nodes' data may fill half of a cache.
  const uint64_t buffer = whole(share * std::max<double>(copies, 2 * (copies - 1.0)));
  if (training.as_json) {
    fmt::print("{}", to_line({{"checkpoint_bytes", whole(size)},
                              {"drain_seconds", seconds},
                              {"drain_bytes_per_second", whole(size / seconds)},
                              {"node_bytes", whole(share)},
                              {"node_bytes_per_second", whole(share / seconds)},
                              {"buffer_bytes_per_node", buffer},
                              {"nodes", training.nodes},
                              {"copies", copies}}));
    return kDone;
  }
  fmt::print("checkpoint  {}, at {:g} bytes a parameter\n", format_size(whole(size)),
             training.bytes_per_parameter);
  fmt::print("drain       within {}, which is {:g}% of {}\n", format_span(seconds), 100 * training.overlap,
             format_span(training.interval));
  fmt::print("bandwidth   {}/s ({:.3g} GB/s) to the backing store; {}/s from each node\n",
             format_size(whole(size / seconds)), size / seconds / 1e9, format_size(whole(share / seconds)));
  fmt::print("buffer      {} a node, for {} of its own{}, on {} node{}\n", format_size(buffer),
             format_size(whole(share)), copies > 1 ? " and the copies of others" : "", training.nodes,
             training.nodes == 1 ? "" : "s");
  return kDone;
}

}  // namespace

Command add_estimate(CLI::App& app) {
  const auto training = std::make_shared<Training>();
  CLI::App* const parser =
      app.add_subcommand("estimate", "Work out the bandwidth and the buffer that a model's checkpoints need");
  parser->footer("cistern estimate --parameters 405B --interval 30m --nodes 128");
  const auto add = [&](const char* name, const char* type, double& value,
                       Result<double> (*parse)(std::string_view), const char* help) {
    const auto take = [name, &value, parse](const std::string& text) { value = valid(name, parse(text)); };
    return parser->add_option_function<std::string>(name, take, help)->type_name(type);
  };
  add("--parameters", "N", training->parameters, parse_count, "The model's, as 405B, 350M or 7e9")
      ->required();
  add("--interval", "TIME", training->interval, parse_duration,
      "From one checkpoint to the next, as 30m or 1.5h")
      ->required();
  add("--bytes-per-parameter", "N", training->bytes_per_parameter, parse_count,
      "With the optimiser's state (default: 14)");
  add("--overlap", "SHARE", training->overlap, parse_share,
      "Of the interval, in which a checkpoint is to drain, as 0.1 or 10% (default: 0.1)");
  parser->add_option("--nodes", training->nodes, "That each write an equal part (default: 1)")
      ->type_name("N");
  parser
      ->add_option("--copies", training->copies,
                   "Nodes that hold undrained data (default: 2, or 1 on one node)")
      ->type_name("N");
  parser->add_flag("--json", training->as_json, "Print one line of JSON");
  return {parser, [=] { return estimate(*training); }};
}

}  // namespace cistern::cli
