#include "tools/cistern/cache/list_request.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {
namespace {

Result<Outcome> give_plan(const ListArguments& arguments, bool ignores_weights) {
  LET(ListRequest request,
      ListRequest::open({{"command", "plan"}}, arguments.mount_point, arguments.mount_point));
  LET(const std::string text, read_list(arguments.file));
  size_t files = 0;
  bool has_weights = false;
  TRY(request.add_all(arguments.file, text, [&](ListLine& line) {
    ++files;
    if (ignores_weights) line.weight.reset();
    has_weights = has_weights || line.weight;
  }));
  Outcome outcome = request.finish();
  if (outcome.status == kDone && files == 0) fmt::print("this node has no plan now\n");
  if (outcome.status == kDone && files > 0)
    fmt::print("planned {} file{} {}\n", files, files == 1 ? "" : "s",
               has_weights ? "by weight, and not in order" : "in order");
  return outcome;
}

}  // namespace

Command add_plan(CLI::App& app) {
  const auto arguments = std::make_shared<ListArguments>();
  CLI::App* const parser = app.add_subcommand("plan",
                                              "Tell this node what it will read, in order, or how much each "
                                              "file matters; an empty list ends the plan");
  parser->footer("cistern plan /tmp/data epoch-3.txt\ncistern plan /tmp/data/train weights.csv");
  declare_list_arguments(*parser, *arguments);
  const auto ignores_weights = std::make_shared<bool>();
  parser->add_flag("--no-weights", *ignores_weights,
                   "The numbers in FILE are no weights, but class labels or the like");
  return {parser, [=] { return conclude_list(arguments->file, give_plan(*arguments, *ignores_weights)); }};
}

}  // namespace cistern::cli
